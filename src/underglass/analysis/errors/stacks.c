/* Gives each stack a number, and remembers recent walks.
 *
 * A walk depends only on where it starts and on the words that it reads. So a thread notes those words, and
 * if they are all unchanged when it next starts from there, it has the same stack. */
#include "errors_internal.h"

#define BUCKET_BITS 20
#define SET_BITS 8
#define WAYS 4

struct reading {
    uint64_t address, word;
};

struct walk {
    uint64_t pc, sp;
    const struct ug_unwind_directory *directory;
    uint32_t id, count;
    struct reading readings[];
};

struct ug_stack_memo {
    struct reading *next, *end; /* of the walk under way; both NULL once it cannot be remembered */
    uint64_t walk_size, turn;
    uint16_t tags[1 << SET_BITS][WAYS];
    char walks[];
};

struct ug_stack_table ug_stack_table;
uint32_t stack_table_lock;
static uint32_t buckets[1 << BUCKET_BITS];

static inline struct ug_stack_memo *current_memo(void)
{
    return ug_shared_local(ug_current_guest())->memo;
}

static inline bool ug_read(void *to, uint64_t from, size_t size)
{
    struct ug_stack_memo *memo = current_memo();
    uint64_t word;
    if (ug_unlikely(size != sizeof word || !ug_peek_word(&word, from))) {
        memo->next = memo->end = NULL;
        return ug_peek(to, from, size) == size;
    }
    __builtin_memcpy(to, &word, sizeof word);
    if (ug_likely(memo->next != memo->end))
        *memo->next++ = (struct reading){from, word};
    return true;
}

#include "unwind.h"

static uint32_t find(uint32_t id, uint32_t hash, const uint64_t *frames, size_t count)
{
    for (; id > ug_stack_table.floor; id = ug_stored_stack(id)->next) {
        if (ug_stored_stack(id)->hash != hash || ug_stored_stack(id)->count != count)
            continue;
        uint64_t difference = 0;
        for (size_t index = 0; index < count; index++)
            difference |= ug_stored_frames(id)[index] ^ frames[index];
        if (!difference)
            return id;
    }
    return 0;
}

uint32_t ug_intern_stack(const uint64_t *frames, size_t count)
{
    uint64_t hash = 0;
    for (size_t index = 0; index < count; index++)
        hash = (hash << 7 | hash >> 57) + frames[index] * 0x9e3779b97f4a7c15;
    hash = ug_mix(hash >> 32, hash) >> 32;
    uint32_t *bucket = &buckets[hash >> (32 - BUCKET_BITS)];
    uint32_t id = find(__atomic_load_n(bucket, __ATOMIC_ACQUIRE), hash, frames, count);
    if (id)
        return id;
    ug_lock(&stack_table_lock);
    if (!(id = find(*bucket, hash, frames, count))) {
        struct ug_zone *zone = &ug_stack_table.zone;
        if (!zone->used)
            ug_extend_zone(zone, UG_STACK_ZONE, sizeof(struct ug_stored_stack)); /* id 0 has no frames */
        if (zone->used / 8 > UINT32_MAX)
            ug_lack_memory(zone->used);
        id = zone->used / 8;
        ug_extend_zone(zone, UG_STACK_ZONE, sizeof(struct ug_stored_stack) + 8 * count);
        *ug_stored_stack(id) = (struct ug_stored_stack){.next = *bucket, .hash = hash, .count = count};
        memcpy(ug_stored_frames(id), frames, 8 * count);
        __atomic_store_n(bucket, id, __ATOMIC_RELEASE);
    }
    ug_unlock(&stack_table_lock);
    return id;
}

static struct ug_stack_memo *memo_of(struct ug_guest *guest)
{
    struct ug_shared_local *local = ug_shared_local(guest);
    if (ug_unlikely(!local->memo)) {
        /* A frame has a return address and perhaps a frame pointer. */
        uint64_t size = sizeof(struct walk) + (2 * ug_stack_table.depth + 4) * sizeof(struct reading);
        struct ug_stack_memo *memo = ug_allocate(sizeof *memo + (WAYS << SET_BITS) * size);
        memo->walk_size = size;
        local->memo = memo;
    }
    return local->memo;
}

static struct ug_unwind_cursor cursor_of(const struct ug_guest *guest)
{
    return (struct ug_unwind_cursor){.pc = guest->pc | UG_FRAME_EXACT,
                                     .sp = guest->registers[UG_RSP],
                                     .bp = (uint64_t)&guest->registers[UG_RBP],
                                     .bx = (uint64_t)&guest->registers[UG_RBX]};
}

static inline bool still_holds(const struct walk *walk)
{
    uint64_t word;
    for (const struct reading *each = walk->readings, *end = each + walk->count; each < end; each++)
        if (!ug_peek_word(&word, each->address) || word != each->word)
            return false;
    return true;
}

__attribute__((noinline)) static uint32_t walk_anew(struct ug_guest *guest, struct ug_stack_memo *memo,
                                                    struct walk *walk,
                                                    const struct ug_unwind_directory *directory,
                                                    bool at_entry)
{
    uint64_t frames[UG_MOST_FRAMES];
    struct ug_unwind_cursor cursor = cursor_of(guest);
    *walk = (struct walk){.pc = guest->pc, .sp = cursor.sp};
    memo->next = walk->readings;
    memo->end = (struct reading *)((char *)walk + memo->walk_size);
    if (at_entry) {
        frames[0] = cursor.pc;
        cursor.pc = ug_unwind_word(cursor.sp);
        cursor.sp += 8;
    }
    size_t count = ug_unwind_walk(directory, &cursor, frames + at_entry, ug_stack_table.depth - at_entry);
    walk->id = ug_intern_stack(frames, count + at_entry);
    if (memo->next != memo->end) {
        walk->count = memo->next - walk->readings;
        walk->directory = directory;
    }
    return walk->id;
}

static inline uint32_t stack_id(struct ug_guest *guest, bool at_entry)
{
    const struct ug_unwind_directory *directory = ug_unwind_directory(guest);
    struct ug_stack_memo *memo = memo_of(guest);
    uint64_t pc = guest->pc, sp = guest->registers[UG_RSP], top;
    uint64_t hash = ug_mix(sp, pc + (ug_peek_word(&top, sp) ? top << 8 : 0));
    uint64_t set = hash >> (64 - SET_BITS);
    uint16_t tag = hash >> 32;
    char *walks = memo->walks + set * WAYS * memo->walk_size;
    for (unsigned way = 0; way < WAYS; way++) {
        const struct walk *walk = (const struct walk *)(walks + way * memo->walk_size);
        if (memo->tags[set][way] == tag && walk->pc == pc && walk->sp == sp && walk->directory == directory &&
            still_holds(walk))
            return walk->id;
    }
    unsigned way = 0;
    while (way < WAYS && memo->tags[set][way])
        way++;
    if (way == WAYS)
        way = (memo->turn = ug_mix(memo->turn, 1)) >> 32 & (WAYS - 1);
    memo->tags[set][way] = tag;
    return walk_anew(guest, memo, (struct walk *)(walks + way * memo->walk_size), directory, at_entry);
}

uint32_t ug_stack_id(struct ug_guest *guest)
{
    return stack_id(guest, false);
}

uint32_t ug_entry_stack_id(struct ug_guest *guest)
{
    return stack_id(guest, true);
}

/* For the controller: a StackPlace, of the thread whose stack starts next above the address; or 0.
 * A registered stack counts as that of the asking thread while it runs there. */
uint64_t ug_place_on_stack(struct ug_guest *guest, uint64_t address)
{
    static struct ug_stack_place place;
    struct ug_guest *owner = NULL;
    for (struct ug_guest *each = NULL; (each = ug_next_guest(each));) {
        /* Above the main thread's first frame are its arguments. */
        uint64_t top = each->number == 1 ? UINT64_MAX : ug_shared_local(each)->stack_top;
        if (address < top && (!owner || top < place.top))
            owner = each, place.top = top;
    }
    const struct ug_registered_stack *registered = ug_registered_stack(address);
    bool is_borrowed = registered && registered == ug_registered_stack(guest->registers[UG_RSP]);
    owner = is_borrowed ? guest : owner;
    if (!owner)
        return 0;
    place = (struct ug_stack_place){.thread = owner->number,
                                    .top = is_borrowed ? registered->end : ug_shared_local(owner)->stack_top,
                                    .thread_sp = owner->registers[UG_RSP]};
    if (owner != guest) /* Its registers are not in its Guest while it runs. */
        return (uint64_t)&place;
    const struct ug_unwind_directory *directory = ug_unwind_directory(guest);
    struct ug_stack_memo *memo = memo_of(guest);
    struct ug_unwind_cursor cursor = cursor_of(guest);
    memo->next = memo->end = NULL;
    for (uint64_t frame; place.depth < 100 * UG_MOST_FRAMES; place.depth++) {
        place.sp = cursor.sp;
        place.bp = ug_unwind_value(cursor.bp);
        if (!ug_unwind_step(directory, &cursor, &frame))
            break;
        if (address < cursor.sp) {
            place.pc = frame & UG_FRAME_EXACT ? frame & ~UG_FRAME_EXACT : frame - 1;
            place.cfa = cursor.sp;
            break;
        }
    }
    return (uint64_t)&place;
}
