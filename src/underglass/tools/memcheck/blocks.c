/* The shadow of heap blocks. */
#include "leaks.h"
#include "memcheck.h"
#include "python_allocator.h"

void ug_on_heap_map(uint64_t address, uint64_t size)
{
    set_shadow(address, size, UG_UNADDRESSABLE);
}

void ug_on_heap_unmap(uint64_t address, uint64_t size)
{
    set_shadow(address, size, 0);
}

static void guard(const struct ug_heap_block *block)
{
    set_shadow(block->address - block->redzone, block->redzone, UG_UNADDRESSABLE);
    set_shadow(block->address + block->size, block->redzone, UG_UNADDRESSABLE);
}

/* From `start` to its end. */
static void blame(const struct ug_heap_block *block, uint64_t start)
{
    uint32_t origin =
        block->family >= UG_FAMILY_CUSTOM ? block->stack << UG_ORIGIN_SHIFT | UG_ORIGIN_HEAP : 0;
    set_origin(start, block->address + block->size - start, origin);
}

void ug_on_heap_allocate(struct ug_guest *guest, const struct ug_heap_block *block)
{
    if (block->family >= UG_FAMILY_CUSTOM)
        guard(block);
    if (tracks_origins())
        blame(block, block->address);
    set_shadow(block->address, block->size, block->is_zeroed || is_called_by_mpi(guest) ? 0 : UG_UNDEFINED);
}

void ug_on_heap_release(struct ug_guest *guest, const struct ug_heap_block *block)
{
    (void)guest;
    set_shadow(block->address, block->size, UG_UNADDRESSABLE);
}

void ug_on_heap_move(struct ug_guest *guest, const struct ug_heap_block *from, const struct ug_heap_block *to)
{
    uint64_t size = from->size < to->size ? from->size : to->size;
    copy_origins(guest, to->address, from->address, size);
    memcpy(ug_shadow(to->address), ug_shadow(from->address), size);
}

void ug_on_heap_resize(struct ug_guest *guest, const struct ug_heap_block *from,
                       const struct ug_heap_block *to)
{
    (void)guest;
    uint64_t old_end = from->address + from->size, end = to->address + to->size;
    if (to->address > from->address)
        set_shadow(from->address, to->address - from->address, UG_UNADDRESSABLE);
    if (end > old_end) {
        set_shadow(old_end, end - old_end, UG_UNDEFINED);
        blame(to, old_end);
    } else {
        set_shadow(end, old_end - end, UG_UNADDRESSABLE);
    }
    if (to->family == UG_FAMILY_CUSTOM)
        guard(to);
}

void ug_on_heap_write(struct ug_guest *guest, uint64_t address, uint64_t size)
{
    check_access(guest, UG_INVALID_WRITE, address, size, size == 8 ? 8 : 1);
    set_addressable(address, size, 0);
}

void ug_on_heap_call(struct ug_guest *guest, unsigned arguments)
{
    static const uint8_t registers[] = {UG_RDI, UG_RSI, UG_RDX, UG_RCX};
    /* The upper half of an int's register may be anything. */
    for (unsigned index = 0; ug_unlikely(checking(guest)->dirty) && index < arguments && index < 4; index++)
        check_register(guest, registers[index], 4, UG_UNDEFINED_CONDITION, NULL);
}

void ug_on_heap_return(struct ug_guest *guest)
{
    returned(guest);
}

bool ug_is_valid_word(uint64_t address)
{
    return !ug_has_shadow(address) || !*(const loose_word *)ug_shadow(address);
}

/* getenv */
UG_WRAPPER(choose_allocator)
{
    char name[sizeof UG_PYTHON_VARIABLE];
    if (ug_memcheck_settings.answers_python &&
        ug_peek(name, call->arguments[0], sizeof name) == sizeof name && ug_python_allocator(name)) {
        ug_return(guest, (uint64_t)ug_python_allocator(name));
        returned(guest);
    }
}
