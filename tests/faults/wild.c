/* Works a little, and now and then stores wild words in memory that is ours and in use.
 * The arguments are a seed, the number of stores, and "shared" or "private". */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096
#define MOST_PAGES (1 << 19) /* of one mapping */

static uint64_t *pages[1 << 14], state;
static unsigned char is_resident[MOST_PAGES];
static int page_count, first_pages[256], mapping_count;

static uint64_t roll(void)
{
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state ^ state >> 29;
}

static void find_pages(int wants_shared)
{
    char line[512], access[8];
    uint64_t start, end;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps) && mapping_count < 255) {
        sscanf(line, "%lx-%lx %s", &start, &end, access);
        int is_shared = strstr(line, "memfd:underglass") != NULL;
        int is_private = !is_shared && start >= 0x500000000000 && end <= 0x555000000000; /* the engine's */
        uint64_t count = (end - start) / PAGE < MOST_PAGES ? (end - start) / PAGE : MOST_PAGES;
        if (access[1] != 'w' || !(wants_shared ? is_shared : is_private) ||
            syscall(SYS_mincore, start, count * PAGE, is_resident))
            continue;
        for (uint64_t index = 0; index < count && page_count < 1 << 14; index++)
            if (is_resident[index] & 1)
                pages[page_count++] = (uint64_t *)(start + index * PAGE);
        if (page_count > first_pages[mapping_count])
            first_pages[++mapping_count] = page_count;
    }
    fclose(maps);
}

/* Most often at a word that holds something, or next to one. */
static void store(void)
{
    int mapping = roll() % mapping_count, size = first_pages[mapping + 1] - first_pages[mapping];
    uint64_t *page = pages[first_pages[mapping] + (roll() % 2 ? roll() % size : 0)], at = 0;
    for (int tries = 0; tries < 300 && !page[at = roll() % (PAGE / 8 - 1)];)
        tries++;
    uint64_t *word = &page[at + (roll() % 4 == 0)];
    uint64_t values[] = {
        0, -1, roll(), roll() % 64, *word + 8, *word ^ 1ull << roll() % 64, 0x4141414141414141};
    *word = values[roll() % 7];
}

static void work(int sink)
{
    char *text = calloc(1, 100 + roll() % 100);
    write(sink, text, sprintf(text, "%lu", roll()));
    close(open("/dev/null", O_RDONLY));
    if (roll() % 2)
        free(text);
}

int main(int count, char **words)
{
    int sink = open("/dev/null", O_WRONLY);
    state = atol(words[1]);
    for (int lap = 0; lap < 50; lap++)
        work(sink);
    find_pages(!strcmp(words[3], "shared"));
    dprintf(1, "found %d mappings\n", mapping_count);
    for (int lap = atoi(words[2]); lap > 0 && mapping_count; lap--) {
        work(sink);
        store();
        if (roll() % 16 == 0)
            usleep(2000);
    }
    if (!fork())
        _exit(0);
    wait(NULL);
    dprintf(1, "done\n");
}
