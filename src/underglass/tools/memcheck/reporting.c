/* Reports errors, but for those at addresses that the user wants ignored. */
#include "memcheck.h"

/* Where they overlap, the later one holds. */
struct range {
    uint64_t address, size, is_ignored;
};

#define RANGES ((struct range *)UG_IGNORED_ZONE)

uint32_t ignored_lock;
static struct ug_zone ranges;

/* The controller calls this too. */
uint64_t ug_ignore_range(struct ug_guest *guest, uint64_t address, uint64_t size, uint64_t is_ignored)
{
    (void)guest;
    ug_lock(&ignored_lock);
    struct range *kept = RANGES, *end = RANGES + ranges.used / sizeof *RANGES;
    bool is_needed = is_ignored;
    for (const struct range *each = RANGES; each < end; each++)
        if (each->size > size || each->address - address > size - each->size) {
            is_needed |= each->address - address < size || address - each->address < each->size;
            *kept++ = *each;
        }
    ranges.used = (kept - RANGES) * sizeof *RANGES;
    if (is_needed)
        *(struct range *)ug_extend_zone(&ranges, UG_IGNORED_ZONE, sizeof *RANGES) =
            (struct range){address, size, is_ignored};
    ug_unlock(&ignored_lock);
    return true;
}

static bool is_ignored(struct ug_guest *guest, uint64_t address)
{
    uint64_t below = guest->registers[UG_RSP] - address;
    if (below && ug_memcheck_settings.least_below_sp <= below && below <= ug_memcheck_settings.most_below_sp)
        return true;
    bool is_ignored = false;
    ug_lock(&ignored_lock);
    for (const struct range *each = RANGES; each < RANGES + ranges.used / sizeof *RANGES; each++)
        if (address - each->address < each->size)
            is_ignored = each->is_ignored;
    ug_unlock(&ignored_lock);
    return is_ignored;
}

void report_invalid(struct ug_guest *guest, uint64_t kind, uint64_t address, uint64_t size, const char *name)
{
    if (!is_ignored(guest, address))
        ug_report(guest,
                  &(struct ug_error){.kind = kind, .size = size, .name = (uint64_t)name, .address = address});
}

void report_undefined(struct ug_guest *guest, uint64_t kind, uint64_t address, uint64_t size,
                      const char *name, uint32_t origin)
{
    ug_report(
        guest,
        &(struct ug_error){
            .kind = kind, .size = size, .name = (uint64_t)name, .address = address, .values = {origin}});
}

void report_overlap(struct ug_guest *guest, uint64_t to, uint64_t from, uint64_t size)
{
    ug_report(guest, &(struct ug_error){.kind = UG_OVERLAP, .address = to, .values = {from, size}});
}

static bool is_mapped(uint64_t address)
{
    return ug_peek_word(&(uint64_t){0}, address & -8);
}

/* Memory that is not mapped has a clean shadow, so the ends are tried too. */
uint64_t first_out_of_reach(struct ug_guest *guest, uint64_t address, uint64_t size)
{
    if (size && !is_mapped(address))
        return address;
    uint64_t good = address, bad = address + size - 1;
    if (!size || bad < good || is_mapped(bad))
        return first_unaddressable(guest, address, size);
    while (bad / UG_PAGE_SIZE > good / UG_PAGE_SIZE + 1)
        *(is_mapped(good + (bad - good) / 2) ? &good : &bad) = good + (bad - good) / 2;
    uint64_t earlier = first_unaddressable(guest, address, (bad & -UG_PAGE_SIZE) - address);
    return earlier != NOWHERE ? earlier : bad & -UG_PAGE_SIZE;
}

uint64_t check_range(struct ug_guest *guest, uint64_t kind, uint64_t address, uint64_t size, bool is_read,
                     const char *name)
{
    uint64_t bad = first_out_of_reach(guest, address, size);
    if (bad != NOWHERE)
        report_invalid(guest, kind + 1, bad, 0, name);
    else if (is_read && (bad = first_nonzero(address, size)) != NOWHERE)
        report_undefined(guest, kind, bad, 0, name, origin_at(guest, bad));
    return bad == NOWHERE ? 0 : bad;
}
