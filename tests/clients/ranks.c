/* Two ranks fill each other's memory in many ways, and branch on all of it. Rank 1 then makes two errors. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD
#define MOST (1 << 15)

static int rank, peer, wrong;
static long words[2 * MOST];
static MPI_Request request;
static MPI_Comm pair;

static void expect(const long *values, int count, int step, long factor)
{
    for (int n = 0; n < count; n += step)
        if (values[n] != factor * n)
            wrong++;
}

static void finish(void)
{
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void receive(long *to, int count)
{
    MPI_Irecv(to, count, MPI_LONG, peer, 0, WORLD, &request);
    MPI_Send(words, count, MPI_LONG, peer, 0, WORLD), finish();
    expect(to, count, 1, 1);
}

static void exchange_padded(long *to, int count)
{
    struct item {
        char tag;
        long weight;
    } *mine = malloc(count * sizeof *mine), *theirs = (void *)to;
    for (int n = 0; n < count; n++)
        mine[n].tag = rank, mine[n].weight = n;
    int size = count * sizeof *mine;
    MPI_Sendrecv(mine, size, MPI_BYTE, peer, 0, theirs, size, MPI_BYTE, peer, 0, WORLD, MPI_STATUS_IGNORE);
    for (int n = 0; n < count; n++)
        if (theirs[n].tag != peer || theirs[n].weight != n)
            wrong++;
    free(mine);
}

static void receive_strided(long *to, int count)
{
    MPI_Datatype alternate;
    MPI_Type_vector(count, 1, 2, MPI_LONG, &alternate), MPI_Type_commit(&alternate);
    MPI_Sendrecv(words, 1, alternate, peer, 0, to, 1, alternate, peer, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Type_free(&alternate);
    expect(to, 2 * count, 2, 1);
}

static void receive_at_address(long *to, int count)
{
    MPI_Datatype placed;
    MPI_Aint address = (MPI_Aint)to;
    MPI_Type_create_hindexed(1, &count, &address, MPI_LONG, &placed), MPI_Type_commit(&placed);
    MPI_Sendrecv(words, count, MPI_LONG, peer, 0, MPI_BOTTOM, 1, placed, peer, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Type_free(&placed);
    expect(to, count, 1, 1);
}

static void broadcast(long *to, int count)
{
    MPI_Bcast(rank ? to : words, count, MPI_LONG, 0, WORLD);
    expect(to, rank * count, 1, 1);
}

static void sum(long *to, int count)
{
    MPI_Allreduce(words, to, count, MPI_LONG, MPI_SUM, WORLD);
    expect(to, count, 1, 2);
}

static void scan_later(long *to, int count)
{
    MPI_Iscan(words, to, count, MPI_LONG, MPI_SUM, WORLD, &request), finish();
    expect(to, count, 1, rank + 1);
}

static void gather_later(long *to, int count)
{
    int counts[] = {count, count}, places[] = {0, count};
    MPI_Iallgatherv(words, count, MPI_LONG, to, counts, places, MPI_LONG, WORLD, &request), finish();
    expect(to + peer * count, count, 1, 1);
}

static void transpose(long *to, int count)
{
    MPI_Alltoall(words, count, MPI_LONG, to, count, MPI_LONG, WORLD);
    expect(to + peer * count, !rank * count, 1, 1);
}

static void ask_neighbour(long *to, int count)
{
    MPI_Neighbor_allgather(words, count, MPI_LONG, to, count, MPI_LONG, pair);
    expect(to, count, 1, 1);
}

static MPI_Win open_window(long *base, int count)
{
    MPI_Win window;
    MPI_Win_create(base, count * sizeof *base, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    return window;
}

static void close_window(MPI_Win window, const long *filled, int count)
{
    MPI_Win_fence(0, window);
    expect(filled, count, 1, 1);
    MPI_Win_free(&window);
}

static void put(long *to, int count)
{
    MPI_Win window = open_window(to, count);
    MPI_Put(words, count, MPI_LONG, peer, 0, count, MPI_LONG, window);
    close_window(window, to, count);
}

static void get(long *to, int count)
{
    MPI_Win window = open_window(words, count);
    MPI_Get(to, count, MPI_LONG, peer, 0, count, MPI_LONG, window);
    close_window(window, to, count);
}

static void fetch(long *to, int count)
{
    MPI_Win window = open_window(words, count);
    MPI_Get_accumulate(0, 0, MPI_LONG, to, count, MPI_LONG, peer, 0, count, MPI_LONG, MPI_NO_OP, window);
    close_window(window, to, count);
}

static void put_in_its_memory(long *to, int count)
{
    MPI_Win window;
    MPI_Win_allocate(count * sizeof *to, 1, MPI_INFO_NULL, WORLD, &to, &window);
    MPI_Win_fence(0, window);
    MPI_Put(words, count, MPI_LONG, peer, 0, count, MPI_LONG, window);
    close_window(window, to, count);
}

typedef void way(long *to, int count);

static void on_the_stack(way *fill, int count)
{
    long buffer[2 * count];
    fill(buffer, count);
}

static void on_the_heap(way *fill, int count)
{
    long *buffer = malloc(2 * count * sizeof *buffer);
    fill(buffer, count);
    free(buffer);
}

int main(int argc, char **argv)
{
    way *ways[] = {receive,    exchange_padded,  receive_strided, receive_at_address, broadcast, sum,
                   scan_later, gather_later,     transpose,       ask_neighbour,      put,       get,
                   fetch,      put_in_its_memory};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank), peer = !rank;
    MPI_Dist_graph_create_adjacent(WORLD, 1, &peer, &(int){1}, 1, &peer, &(int){1}, MPI_INFO_NULL, 0, &pair);
    for (int n = 0; n < 2 * MOST; n++)
        words[n] = n;
    for (int count = 1; count <= MOST; count *= 32)
        for (size_t at = 0; at < sizeof ways / sizeof *ways; at++)
            on_the_stack(ways[at], count), on_the_heap(ways[at], count);

    volatile long *block = malloc(2 * sizeof *block);
    receive((long *)block, 1);
    if (rank == 1) {
        block[2] = 1;      /* past the block */
        if (block[1] == 7) /* past the message */
            puts("");
    }
    free((long *)block);
    MPI_Finalize();
    return wrong != 0;
}
