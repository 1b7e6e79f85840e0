/* The string functions of strings.py. Each does its work, and then checks the bytes that it needed.
 *
 * No caller expects a vector register to survive these calls, so they may use SSE2. */
#include "memcheck.h"

#define VECTORS __attribute__((target("sse2")))
#define UNLIMITED (~0ull)
#define SHORT_COPY 512

typedef char __attribute__((vector_size(16), may_alias)) bytes;
typedef char __attribute__((vector_size(16), may_alias, aligned(1))) loose_bytes;

static inline uint32_t element(uint64_t string, uint64_t index, unsigned width)
{
    typedef uint32_t __attribute__((aligned(1), may_alias)) wide;
    return width == 1 ? ((const uint8_t *)string)[index] : ((const wide *)string)[index];
}

/* The index of the first element that is `first` or `second`, or `limit`. */
VECTORS static uint64_t find(uint64_t string, uint64_t limit, unsigned width, uint32_t first, uint32_t second)
{
    uint64_t index = 0;
    if (width != 1) {
        while (index < limit && element(string, index, width) != first &&
               element(string, index, width) != second)
            index++;
        return index;
    }
    unsigned skipped = string % 16;
    for (const bytes *next = (const bytes *)(string - skipped); index < limit;
         next++, index += 16 - skipped, skipped = 0) {
        unsigned found =
            __builtin_ia32_pmovmskb128((bytes)((*next == (char)first) | (*next == (char)second))) >> skipped;
        if (found)
            return index + __builtin_ctz(found) < limit ? index + __builtin_ctz(found) : limit;
    }
    return limit;
}

/* Each of `count` elements decided something, by a comparison with `other` or with its counterpart there. */
static void decided(struct ug_guest *guest, uint64_t string, uint64_t count, unsigned width, uint32_t other,
                    uint64_t counterparts)
{
    uint64_t size = count * width, at = first_nonzero(string, size);
    if (ug_likely(at == NOWHERE) || !check_access(guest, UG_INVALID_READ, string, size, width))
        return;
    for (uint64_t index = (at - string) / width; index < count; index++) {
        uint32_t undefined = element((uint64_t)ug_shadow(string), index, width),
                 value = element(string, index, width);
        if (counterparts)
            other = element(counterparts, index, width);
        if (undefined && (counterparts || !((value ^ other) & ~undefined) || !(value & ~undefined)))
            return report_undefined(guest, UG_UNDEFINED_CONDITION, 0, 0, NULL,
                                    origin_at(guest, first_nonzero(string + index * width, width)));
    }
}

static uint64_t up_to_and_with(uint64_t index, uint64_t limit)
{
    return index < limit ? index + 1 : limit;
}

static uint64_t length_of(struct ug_guest *guest, uint64_t string, uint64_t limit, unsigned width)
{
    uint64_t length = find(string, limit, width, 0, 0);
    decided(guest, string, up_to_and_with(length, limit), width, 0, 0);
    return length;
}

/* From here on, a fault is the program's. `pointers` has a bit for each argument that is one. */
static void begin(struct ug_guest *guest, unsigned pointers, unsigned counts)
{
    static const uint8_t registers[] = {UG_RDI, UG_RSI, UG_RDX};
    for (unsigned index = 0; ug_unlikely(checking(guest)->dirty) && index < 3; index++)
        if ((pointers | counts) >> index & 1)
            check_register(guest, registers[index], 8,
                           pointers >> index & 1 ? UG_UNDEFINED_ADDRESS : UG_UNDEFINED_CONDITION, NULL);
    guest->acting = 1;
    __asm__ volatile("" : : : "memory");
}

static void end(struct ug_guest *guest, uint64_t result)
{
    __asm__ volatile("" : : : "memory");
    ug_return(guest, result);
    guest->acting = 0;
    returned(guest);
}

#define WIDTH (call->tag & UG_STRING_WIDTH)
#define IS(how) (!!(call->tag & UG_STRING_##how))
#define LIMIT(index) (IS(BOUNDED) ? call->arguments[index] : UNLIMITED)

UG_WRAPPER(length)
{
    begin(guest, 1, IS(BOUNDED) << 1);
    end(guest, length_of(guest, call->arguments[0], LIMIT(1), WIDTH));
}

UG_WRAPPER(search)
{
    begin(guest, LIMIT(2) != 0, IS(BOUNDED) << 2);
    unsigned width = WIDTH;
    uint64_t string = call->arguments[0], limit = LIMIT(2), index;
    uint32_t wanted = width == 1 ? (uint8_t)call->arguments[1] : call->arguments[1];
    check_register(guest, UG_RSI, width, UG_UNDEFINED_CONDITION, NULL);
    if (IS(BACKWARDS)) {
        if (!IS(NOT_ENDED))
            limit = length_of(guest, string, UNLIMITED, width) + 1;
        for (index = limit; index && element(string, index - 1, width) != wanted;)
            index--;
        uint64_t first = index - !!index;
        decided(guest, string + first * width, limit - first, width, wanted, 0);
        return end(guest, index ? string + first * width : 0);
    }
    index = find(string, limit, width, wanted, IS(NOT_ENDED) ? wanted : 0);
    decided(guest, string, up_to_and_with(index, limit), width, wanted, 0);
    bool is_found = IS(GIVES_END) || (index < limit && element(string, index, width) == wanted);
    end(guest, is_found ? string + index * width : 0);
}

static bool is_near_page_end(uint64_t address)
{
    return address % UG_PAGE_SIZE > UG_PAGE_SIZE - 16;
}

/* The index of the first elements that differ, or are both the end, or `limit`. */
VECTORS static uint64_t mismatch(uint64_t left, uint64_t right, uint64_t limit, unsigned width, bool ends)
{
    for (uint64_t index = 0; index < limit;) {
        if (width == 1 && !is_near_page_end(left + index) && !is_near_page_end(right + index)) {
            bytes a = *(const loose_bytes *)(left + index), b = *(const loose_bytes *)(right + index);
            unsigned found = __builtin_ia32_pmovmskb128((bytes)(a != b));
            found |= ends ? __builtin_ia32_pmovmskb128((bytes)(a == 0)) : 0;
            index += found ? __builtin_ctz(found) : 16;
            if (found)
                return index < limit ? index : limit;
        } else if (element(left, index, width) != element(right, index, width) ||
                   (ends && !element(left, index, width))) {
            return index;
        } else {
            index++;
        }
    }
    return limit;
}

/* The bits that are undefined in either of two elements, if one that is defined in both tells them apart. */
static uint32_t doubt_in_unequal(struct ug_guest *guest, uint64_t left, uint64_t right, unsigned width)
{
    if (!is_shadowed(left, width) || !is_shadowed(right, width))
        return 0;
    uint32_t doubt =
        element((uint64_t)ug_shadow(left), 0, width) | element((uint64_t)ug_shadow(right), 0, width);
    bool is_sure = doubt && (element(left, 0, width) ^ element(right, 0, width)) & ~doubt &&
                   first_unaddressable(guest, left, width) == NOWHERE &&
                   first_unaddressable(guest, right, width) == NOWHERE;
    return is_sure ? doubt : 0;
}

UG_WRAPPER(compare)
{
    begin(guest, LIMIT(2) ? 3 : 0, IS(BOUNDED) << 2);
    unsigned width = WIDTH;
    uint64_t left = call->arguments[0], right = call->arguments[1], limit = LIMIT(2);
    uint64_t index = mismatch(left, right, limit, width, !IS(NOT_ENDED)), last = index * width;
    uint32_t doubt = index < limit ? doubt_in_unequal(guest, left + last, right + last, width) : 0;
    uint64_t count = doubt ? index : up_to_and_with(index, limit);
    decided(guest, left, count, width, 0, right);
    decided(guest, right, count, width, 0, left);
    int32_t a = index < limit ? element(left, index, width) : 0,
            b = index < limit ? element(right, index, width) : 0;
    end(guest, (uint32_t)(width == 1 ? a - b : (a > b) - (a < b)));
    if (ug_unlikely(doubt > ((a ^ b) & ~doubt))) { /* The result is surely not 0, but its sign is in doubt. */
        uint64_t undefined = first_nonzero(left + last, width);
        ((uint64_t *)ug_shadow_registers(guest))[UG_RAX] = 1u << 31;
        checking(guest)->dirty |= 1 << UG_RAX;
        checking(guest)->origins[UG_RAX] =
            origin_at(guest, undefined != NOWHERE ? undefined : first_nonzero(right + last, width));
    }
}

VECTORS static void move_data(uint64_t to, uint64_t from, uint64_t size)
{
    typedef uint32_t __attribute__((aligned(1), may_alias)) half;
    if (size < 4) {
        uint8_t first = size ? element(from, 0, 1) : 0, middle = size ? element(from, size / 2, 1) : 0,
                last = size ? element(from, size - 1, 1) : 0;
        if (size)
            *(uint8_t *)to = first, *(uint8_t *)(to + size / 2) = middle, *(uint8_t *)(to + size - 1) = last;
    } else if (size < 8) {
        uint32_t first = *(half *)from, last = *(half *)(from + size - 4);
        *(half *)to = first, *(half *)(to + size - 4) = last;
    } else if (size < 16) {
        uint64_t first = *(loose_word *)from, last = *(loose_word *)(from + size - 8);
        *(loose_word *)to = first, *(loose_word *)(to + size - 8) = last;
    } else if (to - from < size) {
        bytes first = *(loose_bytes *)from;
        for (; size > 16; size -= 16)
            *(volatile loose_bytes *)(to + size - 16) = *(loose_bytes *)(from + size - 16);
        *(loose_bytes *)to = first;
    } else if (size < SHORT_COPY || from - to < SHORT_COPY) {
        bytes last = *(loose_bytes *)(from + size - 16);
        for (uint64_t done = 0; done < size - 16; done += 16)
            *(volatile loose_bytes *)(to + done) = *(loose_bytes *)(from + done);
        *(loose_bytes *)(to + size - 16) = last;
    } else {
        memcpy((void *)to, (const void *)from, size);
    }
}

/* The checks come first, as the copy may well crash. */
static void copy(struct ug_guest *guest, uint64_t to, uint64_t from, uint64_t size, unsigned width,
                 bool is_read)
{
    uint64_t room = size;
    while (ug_unlikely(room >> 30) && !ug_peek_word(&(uint64_t){0}, (from + room - 1) & -8))
        room /= 2;
    if (first_nonzero(from, room) != NOWHERE || first_nonzero(to, room) != NOWHERE) {
        if (!is_read)
            check_access(guest, UG_INVALID_READ, from, room, width);
        check_access(guest, UG_INVALID_WRITE, to, room, width);
        copy_shadow(guest, to, from, room);
    }
    move_data(to, from, size);
}

static void fill(struct ug_guest *guest, uint64_t to, uint64_t count, unsigned width, uint32_t value,
                 uint8_t shadow)
{
    uint64_t size = count * width;
    if (shadow || first_nonzero(to, size) != NOWHERE) {
        check_access(guest, UG_INVALID_WRITE, to, size, width);
        set_addressable(to, size, shadow);
    }
    uint64_t word = width == 1 ? EACH_BYTE * (uint8_t)value : 0x100000001ull * value, done = 0;
    if (width == 1 && size >= SHORT_COPY)
        return (void)memset((void *)to, value, size);
    for (; done + 8 <= size; done += 8)
        *(volatile loose_word *)(to + done) = word;
    for (; done < size; done++)
        ((volatile uint8_t *)to)[done] = word >> done % 8 * 8;
}

static bool overlap(uint64_t first, uint64_t first_size, uint64_t second, uint64_t second_size)
{
    return first_size && second_size && first < second + second_size && second < first + first_size;
}

/* If the destination is too small, libc's own function runs, and ends the program. */
UG_WRAPPER(copy)
{
    uint64_t to = call->arguments[0], from = call->arguments[1], size = call->arguments[2];
    if (IS(CHECKED) && size > call->arguments[3])
        return;
    begin(guest, size ? 3 : 0, 4);
    /* Compilers call memcpy to assign a structure to itself. */
    if (!IS(MAY_OVERLAP) && to != from && overlap(to, size, from, size))
        report_overlap(guest, to, from, size);
    copy(guest, to, from, size, 1, false);
    end(guest, IS(GIVES_END) ? to + size : to);
}

UG_WRAPPER(fill)
{
    uint64_t to = call->arguments[0], count = call->arguments[2];
    if (IS(CHECKED) && count > call->arguments[3])
        return;
    begin(guest, count != 0, 4);
    uint32_t undefined = element((uint64_t)ug_shadow_registers(guest) + 8 * UG_RSI, 0, WIDTH);
    fill(guest, to, count, WIDTH, call->arguments[1], undefined ? UG_UNDEFINED : 0);
    if (undefined)
        set_origin(to, count * WIDTH, checking(guest)->origins[UG_RSI]);
    end(guest, to);
}

UG_WRAPPER(copy_string)
{
    begin(guest, LIMIT(2) ? 3 : 0, IS(BOUNDED) << 2);
    unsigned width = WIDTH;
    uint64_t start = call->arguments[0], from = call->arguments[1], limit = LIMIT(2);
    uint64_t to = start + (IS(APPENDS) ? length_of(guest, start, UNLIMITED, width) * width : 0);
    uint64_t length = length_of(guest, from, limit, width);
    uint64_t zeros = IS(BOUNDED) && !IS(APPENDS) ? limit - length : 1;
    if (overlap(start, to - start + (length + zeros) * width, from, up_to_and_with(length, limit) * width))
        report_overlap(guest, start, from, IS(BOUNDED) ? limit : 0);
    copy(guest, to, from, length * width, width, true);
    fill(guest, to + length * width, zeros, width, 0, 0);
    end(guest, IS(GIVES_END) ? to + length * width : start);
}

UG_WRAPPER(span)
{
    begin(guest, 3, 0);
    const uint8_t *string = (const uint8_t *)call->arguments[0],
                  *members = (const uint8_t *)call->arguments[1];
    uint64_t set[4] = {IS(INVERTED)}, index = 0;
    for (uint64_t left = length_of(guest, (uint64_t)members, UNLIMITED, 1); left--;)
        set[members[left] / 64] |= 1ull << members[left] % 64;
    while ((set[string[index] / 64] >> string[index] % 64 & 1) != IS(INVERTED))
        index++;
    decided(guest, (uint64_t)string, index + 1, 1, 0, (uint64_t)string);
    end(guest, !IS(GIVES_END) ? index : string[index] ? (uint64_t)string + index : 0);
}

UG_WRAPPER(find_string)
{
    begin(guest, 3, 0);
    uint64_t string = call->arguments[0], wanted = call->arguments[1], at = string;
    uint64_t length = length_of(guest, wanted, UNLIMITED, 1), reached = string;
    for (uint64_t same = 0; same < length; at += same < length) {
        at += find(at, UNLIMITED, 1, element(wanted, 0, 1), 0);
        same = mismatch(at, wanted, length, 1, true);
        if (reached < at + up_to_and_with(same, length))
            reached = at + up_to_and_with(same, length);
        if (same < length && !element(at, same, 1)) {
            at = 0;
            break;
        }
    }
    decided(guest, string, reached - string, 1, 0, string);
    end(guest, at);
}

/* In each locale these are the same letter. I and i are not, in Turkish. */
static uint32_t folded(uint32_t letter)
{
    return letter - 'A' <= 'Z' - 'A' && letter != 'I' ? letter - 'A' + 'a' : letter;
}

/* It checks what any locale would read. If the answer depends on the locale, libc's own function gives it. */
UG_WRAPPER(compare_without_case)
{
    begin(guest, LIMIT(2) ? 3 : 0, IS(BOUNDED) << 2);
    uint64_t left = call->arguments[0], right = call->arguments[1], limit = LIMIT(2), index = 0;
    uint32_t a = 0, b = 0;
    while (index < limit && (a = folded(element(left, index, 1))) == (b = folded(element(right, index, 1))) &&
           a)
        index++;
    decided(guest, left, up_to_and_with(index, limit), 1, 0, right);
    decided(guest, right, up_to_and_with(index, limit), 1, 0, left);
    if (a == b || (a != 'I' && b != 'I' && (a | b) < 0x80))
        return end(guest, a - b);
    guest->acting = 0;
}
