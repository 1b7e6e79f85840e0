/* Counts errors, so that only the first of each sort goes to the controller. */
#include "errors_internal.h"

#define BUCKET_BITS 12

struct ug_zone ug_error_rows;
uint32_t error_table_lock;
static uint64_t buckets[1 << BUCKET_BITS];

enum { KEY_WORDS = sizeof((struct ug_error_row *)0)->key / 8 };

static struct ug_error_row *find(uint64_t next, const uint64_t *key)
{
    for (struct ug_error_row *row; (row = (struct ug_error_row *)next); next = row->next) {
        uint64_t difference = 0;
        for (int index = 0; index < KEY_WORDS; index++)
            difference |= row->key[index] ^ key[index];
        if (!difference)
            return row;
    }
    return NULL;
}

void ug_report(struct ug_guest *guest, const struct ug_error *error)
{
    if (ug_shared_local(guest)->muted)
        return;
    uint64_t key[KEY_WORDS] = {error->kind, error->size}, hash = 0;
    for (const char *letter = (const char *)error->name; letter && *letter; letter++)
        key[2] = ug_mix(key[2], *letter);
    if (error->stack) {
        uint32_t count = ug_stored_stack(error->stack)->count;
        memcpy(key + 3, ug_stored_frames(error->stack),
               8 * (count < UG_FRAMES_COMPARED ? count : UG_FRAMES_COMPARED));
    } else {
        ug_stack(guest, key + 3, UG_FRAMES_COMPARED);
    }
    for (int index = 0; index < KEY_WORDS; index++)
        hash = ug_mix(hash, key[index]);
    uint64_t *bucket = &buckets[hash >> (64 - BUCKET_BITS)];
    struct ug_error_row *row = find(__atomic_load_n(bucket, __ATOMIC_ACQUIRE), key);
    if (!row) {
        ug_lock(&error_table_lock);
        if (!(row = find(*bucket, key))) {
            row = ug_extend_zone(&ug_error_rows, UG_ERROR_ZONE, sizeof *row);
            memcpy(row->key, key, sizeof key);
            row->next = *bucket;
            __atomic_store_n(bucket, (uint64_t)row, __ATOMIC_RELEASE);
        }
        ug_unlock(&error_table_lock);
    }
    if (!__atomic_fetch_add(&row->count, 1, __ATOMIC_RELAXED))
        ug_message(guest, UG_MESSAGE_ERROR, (uint64_t)error, (uint64_t)row);
}

/* For the controller, in the child of a fork, whose report starts empty. */
uint64_t ug_forget_errors(void)
{
    struct ug_error_row *rows = (struct ug_error_row *)UG_ERROR_ZONE;
    for (uint64_t index = 0; index < ug_error_rows.used / sizeof *rows; index++)
        rows[index].count = 0;
    return 0;
}
