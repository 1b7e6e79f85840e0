#include "harness.h"

#include "calls.h"

enum { WATCHED = 1 << 16, MOST_LOGGED = 256 };

static _Alignas(4096) uint8_t watched[WATCHED];
static uint8_t earlier[WATCHED], was_read[WATCHED], was_written[WATCHED], was_writable[WATCHED];
static uint8_t ever_written[WATCHED];
static size_t used;
static struct {
    const char *name;
    uint64_t address, size;
} logged[MOST_LOGGED];

bool known;
char registers[7];
long reports;
size_t bytes_written;

void fail(int line, const char *text)
{
    fprintf(stderr, "line %d: %s\nregisters %s, %zu bytes written\n", line, text, registers, bytes_written);
    for (long index = 0; index < reports && index < MOST_LOGGED; index++)
        fprintf(stderr, "%s %ld %lu\n", logged[index].name, (long)(logged[index].address - (uint64_t)watched),
                logged[index].size);
    exit(1);
}

void *fresh(size_t size)
{
    uint8_t *start = watched + used;
    used += (size + 31) & -16;
    CHECK(used <= WATCHED);
    return memset(start, CANARY, watched + used - start);
}

static void note(uint8_t *marks, const char *name, uint64_t address, uint64_t size)
{
    CHECK(size && size < 1u << 31 && address + size > address);
    if (reports < MOST_LOGGED)
        logged[reports] = (__typeof__(*logged)){name, address, size};
    reports++;
    uint64_t offset = address - (uint64_t)watched;
    if (offset < used)
        memset(marks + offset, 1, size < used - offset ? size : used - offset);
}

void ug_on_call_argument(struct ug_guest *thread, const char *name, unsigned index, unsigned size)
{
    CHECK(thread && strchr(name, '(') && index < 6);
    registers[index] = '0' + size;
}

void ug_on_call_reads(struct ug_guest *thread, const char *name, uint64_t address, uint64_t size)
{
    CHECK(thread);
    note(was_read, name, address, size);
}

void ug_on_call_may_write(struct ug_guest *thread, const char *name, uint64_t address, uint64_t size)
{
    CHECK(thread);
    note(was_writable, name, address, size);
}

void ug_on_call_wrote(struct ug_guest *thread, uint64_t address, uint64_t size)
{
    CHECK(thread);
    note(was_written, "wrote", address, size);
}

size_t ug_peek(void *to, uint64_t from, size_t size)
{
    ssize_t copied =
        process_vm_readv(getpid(), &(struct iovec){to, size}, 1, &(struct iovec){(void *)from, size}, 1, 0);
    return copied < 0 ? 0 : copied;
}

static size_t count(const uint8_t *marks, const void *start, size_t size)
{
    size_t offset = (const uint8_t *)start - watched, total = 0;
    CHECK(offset <= used && size <= used - offset);
    while (size--)
        total += marks[offset++];
    return total;
}

size_t count_read(const void *start, size_t size)
{
    return count(was_read, start, size);
}

size_t count_written(const void *start, size_t size)
{
    return count(was_written, start, size);
}

size_t count_writable(const void *start, size_t size)
{
    return count(was_writable, start, size);
}

bool named(const char *name, const void *start, size_t size)
{
    for (long index = 0; index < reports && index < MOST_LOGGED; index++)
        if (!strcmp(logged[index].name, name) && logged[index].address == (uint64_t)start &&
            logged[index].size == size)
            return true;
    return false;
}

long call(int line, uint64_t number, const uint64_t arguments[6], const long *pretended)
{
    struct ug_guest *thread = (struct ug_guest *)watched;
    struct ug_system_call record = {.number = number};
    memcpy(record.arguments, arguments, sizeof record.arguments);
    memset(record.remembered, CANARY, sizeof record.remembered);
    memcpy(earlier, watched, used);
    memset(was_read, 0, used);
    memset(was_written, 0, used);
    memset(was_writable, 0, used);
    strcpy(registers, "------");
    reports = 0;

    known = ug_call_known(&record);
    ug_call_before(thread, &record);
    record.result = pretended ? *pretended
                              : syscall(number, arguments[0], arguments[1], arguments[2], arguments[3],
                                        arguments[4], arguments[5]);
    if (!pretended && record.result == -1)
        record.result = -errno;
    ug_call_after(thread, &record);

    /* A queued request is reported by one call and may be carried out during a later one. */
    bool queued = number == SYS_io_uring_enter || number == SYS_io_getevents;
    bytes_written = count_written(watched, used);
    for (size_t offset = 0; offset < used; offset++) {
        ever_written[offset] |= was_written[offset];
        if (watched[offset] != earlier[offset] && !(queued ? ever_written : was_written)[offset]) {
            fprintf(stderr, "offset %zu\n", offset);
            fail(line, "a byte changed unreported");
        }
    }
    return record.result;
}
