/* Another rank, or a network card, may write MPI's buffers unseen. So they are defined from the start. */
#include "heap.h"
#include "memcheck.h"

#define MOST_FRAMES 64
#define LARGEST_ITEM (1ll << 40)

struct ug_mpi_code ug_mpi_code;

/* The start of Open MPI's opal_datatype_t. Other libraries' handles point to nothing of this shape. */
struct datatype {
    uint64_t class, references, flags;
    int64_t size, first_byte, end_of_bytes, lower_bound, upper_bound;
};

bool is_called_by_mpi(struct ug_guest *guest)
{
    uint64_t caller;
    if (!ug_mpi_code.count || !ug_peek_word(&caller, guest->registers[UG_RSP]))
        return false;
    for (const uint64_t *edge = ug_mpi_code.edges; edge < ug_mpi_code.edges + 2 * ug_mpi_code.count;
         edge += 2)
        if (caller >= edge[0] && caller < edge[1])
            return true;
    return false;
}

static uint64_t argument(struct ug_guest *guest, unsigned index)
{
    uint64_t value = 0;
    if (index < 6)
        return ug_argument(guest, index);
    ug_peek_word(&value, guest->registers[UG_RSP] + 8 * (index - 5));
    return value;
}

static bool read_datatype(struct datatype *type, uint64_t handle)
{
    return ug_peek(type, handle, sizeof *type) == sizeof *type && type->size > 0 &&
           type->size < LARGEST_ITEM && type->size <= type->end_of_bytes - type->first_byte &&
           type->lower_bound < type->upper_bound;
}

/* A frame ends at its return address. */
static uint64_t end_of_frame(struct ug_guest *guest, uint64_t address)
{
    uint64_t frames[MOST_FRAMES], word, at = guest->registers[UG_RSP];
    size_t count = ug_stack(guest, frames, MOST_FRAMES);
    for (size_t next = 1; next < count && at < checking(guest)->highest && ug_peek_word(&word, at); at += 8)
        if (word == frames[next] && (next++, at > address))
            return at;
    return address;
}

/* The bytes from an address to the end of its heap block or its frame. */
static uint64_t room_at(struct ug_guest *guest, uint64_t address)
{
    struct ug_heap_block block;
    if (ug_heap_find(address, &block) && address - block.address < block.size)
        return block.address + block.size - address;
    if (address >= guest->registers[UG_RSP] && address < checking(guest)->highest)
        return end_of_frame(guest, address) - address;
    return 0;
}

/* For the functions of mpi.py, which then run. */
UG_WRAPPER(filled_from_afar)
{
    uint8_t count_at = call->tag >> 8, type_at = call->tag >> 16;
    uint64_t start = argument(guest, (uint8_t)call->tag), size = argument(guest, count_at);
    struct datatype type;
    if (type_at && read_datatype(&type, argument(guest, type_at))) {
        int64_t count = (int)size, stride = type.upper_bound - type.lower_bound;
        start += type.first_byte;
        size = count > 0 ? (uint64_t)(count - 1) * stride + (type.end_of_bytes - type.first_byte) : 0;
        if (size > (uint64_t)count * type.size) { /* its gaps may hold other objects */
            uint64_t room = room_at(guest, start);
            size = size < room ? size : room;
        }
    } else if (type_at || !count_at) {
        size = room_at(guest, start);
    }
    set_addressable(start, size, 0);
}
