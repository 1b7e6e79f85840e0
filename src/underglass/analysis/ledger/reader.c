/* Gives classify.h the blocks of a stopped process. It trusts nothing there: the program can write over it.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "leaks_layouts.h"
#include "ledger_layouts.h"
#include "mirror.h"

#define SIZE_MASK ((1u << UG_ENTRY_SIZE_BITS) - 1)
#define PAGE_ENTRIES (UG_PAGE_SIZE / 4)
#define WIDEST_GAP (1ull << 30) /* inside the stretch of blocks that gets an index */

static inline bool ug_scan_load(uint64_t *word, uint64_t address);
static inline bool ug_scan_trusts(uint64_t address);

#include "classify.h"

struct span {
    uint64_t start, end;
};

struct job {
    struct ug_scan scan;
    struct ug_scan_settings settings;
    struct mirror *mirror;
    size_t capacity;
    struct span *freed; /* sorted and apart */
    size_t freed_count, freed_capacity;
    uint8_t *verdicts; /* for each stack */
};

static struct job *job; /* one scan at a time */

static bool may_change(uint64_t address)
{
    return ug_scan_is_in(&job->scan, address, UG_REGION_CHANGING);
}

static bool is_backed(uint64_t address)
{
    return ug_scan_is_in(&job->scan, address, UG_REGION_FILE);
}

static inline bool ug_scan_load(uint64_t *word, uint64_t address)
{
    const uint64_t *found = peek(job->mirror, address & -8ull);
    if (found)
        *word = *found;
    return found;
}

static const struct ug_scan_block *block_at(uint64_t address)
{
    uint32_t rank = ug_scan_rank(&job->scan, address);
    const struct ug_scan_block *block = rank ? &job->scan.blocks[rank - 1] : NULL;
    return block && address - block->address < block->size ? block : NULL;
}

static bool is_freed(uint64_t address)
{
    size_t low = 0, high = job->freed_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (job->freed[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low < job->freed_count && job->freed[low].start <= address && !block_at(address);
}

/* glibc knows a free chunk by an address that may be among the last 8 bytes of the block before it. */
static bool is_chunk_link(uint64_t place)
{
    uint64_t value;
    if (!ug_scan_is_in(&job->scan, place, UG_REGION_BINS) || !ug_scan_load(&value, place) || value % 16)
        return false;
    const struct ug_scan_block *block = block_at(value);
    return block && value > block->address && value + 8 >= block->address + block->size;
}

static inline bool ug_scan_trusts(uint64_t address)
{
    return !is_chunk_link(address) && !is_freed(address);
}

static bool has_room(void *array, size_t count, size_t *capacity, size_t size)
{
    if (count < *capacity)
        return true;
    void *larger = count < UG_SCAN_NONE / 2 ? realloc(*(void **)array, (2 * count + 1024) * size) : NULL;
    if (larger)
        *(void **)array = larger, *capacity = 2 * count + 1024;
    return larger;
}

static uint32_t entry_at(uint64_t place)
{
    const uint32_t *entry = peek(job->mirror, place);
    return entry ? *entry : 0;
}

static bool add_freed(uint64_t leaf, uint64_t address, uint64_t size)
{
    uint64_t page = address / UG_PAGE_SIZE % UG_LEAF_PAGES;
    const uint8_t *whose = peek(job->mirror, leaf + offsetof(struct ug_leaf, pages) + page);
    struct span *last = job->freed_count ? &job->freed[job->freed_count - 1] : NULL;
    if (whose && *whose != UG_PAGE_UNKNOWN)
        return true;
    if (last && address <= last->end) {
        last->end = address + size > last->end ? address + size : last->end;
        return true;
    }
    if (!has_room(&job->freed, job->freed_count, &job->freed_capacity, sizeof *job->freed))
        return false;
    job->freed[job->freed_count++] = (struct span){address, address + size};
    return true;
}

static bool add_entry(uint64_t leaf, uint64_t place, uint32_t entry, uint64_t address)
{
    struct ug_scan *scan = &job->scan;
    uint64_t size = entry & SIZE_MASK;
    uint32_t stack = entry >> UG_ENTRY_SIZE_BITS;
    bool is_live = stack >= UG_STACK_UNKNOWN;
    if (size == UG_ENTRY_MORE || (!is_live && !job->settings.skips_freed))
        return true;
    if (size == UG_ENTRY_LONG) {
        uint64_t low = entry_at(place + 4), high = entry_at(place + 8);
        if ((low & SIZE_MASK) != UG_ENTRY_MORE || (high & SIZE_MASK) != UG_ENTRY_MORE)
            return true;
        size = high >> UG_ENTRY_SIZE_BITS << 24 | low >> UG_ENTRY_SIZE_BITS;
    }
    if (!is_live)
        return add_freed(leaf, address, size);
    if (!has_room(&scan->blocks, scan->count, &job->capacity, sizeof *scan->blocks))
        return false;
    scan->blocks[scan->count++] = (struct ug_scan_block){.address = address, .size = size, .stack = stack};
    return true;
}

static bool add_leaf(uint64_t leaf, uint64_t base)
{
    for (uint64_t first = 0; first < 1 << (UG_LEAF_BITS - 4); first += PAGE_ENTRIES) {
        uint32_t entries[2][PAGE_ENTRIES];
        uint64_t places[2];
        bool is_there[2];
        for (unsigned plane = 0; plane < 2; plane++) {
            places[plane] = leaf + offsetof(struct ug_leaf, entries) + 4 * (plane * UG_PLANE_ENTRIES + first);
            const void *page = peek(job->mirror, places[plane]);
            if ((is_there[plane] = page))
                memcpy(entries[plane], page, UG_PAGE_SIZE);
        }
        for (unsigned step = 0; (is_there[0] || is_there[1]) && step < 2 * PAGE_ENTRIES; step++) {
            uint32_t entry = is_there[step % 2] ? entries[step % 2][step / 2] : 0;
            if (entry &&
                !add_entry(leaf, places[step % 2] + step / 2 * 4, entry, base + 16 * first + 8 * step))
                return false;
        }
    }
    return true;
}

static void choose_dense_stretch(struct ug_scan *scan)
{
    for (uint32_t first = 0, at = 0, most = 0; at < scan->count; at++) {
        if (at && scan->blocks[at].address - scan->blocks[at - 1].address > WIDEST_GAP)
            first = at;
        if (at - first >= most) {
            most = at - first;
            scan->dense_start = scan->blocks[first].address;
            scan->dense_end = scan->blocks[at].address + 1;
        }
    }
}

static bool has_foreign_caller(uint32_t id)
{
    const struct ug_scan_settings *settings = &job->settings;
    uint64_t stack = settings->stacks + (uint64_t)id * UG_STACK_UNIT, head = 0, frame;
    ug_scan_load(&head, stack);
    for (uint64_t depth = 0; depth < head >> 32 && depth < UG_MOST_FRAMES; depth++)
        if (ug_scan_load(&frame, stack + sizeof(struct ug_kept_stack) + 8 * depth) &&
            ((!depth && settings->linker_start <= frame && frame < settings->linker_end) ||
             (settings->allocator_start <= frame && frame < settings->allocator_end)))
            return true;
    return false;
}

/* Such a block is a root, and is not reported. */
static bool is_foreign(uint32_t id)
{
    if (!job->verdicts[id])
        job->verdicts[id] =
            1 + (id <= job->settings.floor || id == UG_STACK_UNKNOWN || has_foreign_caller(id));
    return job->verdicts[id] - 1;
}

/* Code that was compiled at run time has addresses among its operands, at any offset. */
static void scan_operands(const struct ug_leak_region *region)
{
    uint64_t window = 0;
    for (uint64_t page = region->start; page < region->end; page += UG_PAGE_SIZE) {
        const uint8_t *found = peek(job->mirror, page);
        uint8_t bytes[UG_PAGE_SIZE];
        if (!found)
            continue;
        memcpy(bytes, found, sizeof bytes);
        for (size_t index = 0; index < sizeof bytes; index++) {
            window = window >> 8 | (uint64_t)bytes[index] << 56;
            if (window - job->scan.lowest < job->scan.extent)
                ug_scan_value(&job->scan, window);
        }
    }
}

/* Whether the process may go on. To copy takes a small part of the time that it takes to follow pointers. */
static bool has_copied(void)
{
    const struct ug_leak_region *each = job->scan.regions, *end = each + job->scan.region_count;
    for (; each < end; each++)
        if (each->flags & UG_REGION_CHANGING && !copy_range(job->mirror, each->start, each->end))
            return false;
    return job->mirror->is_sealed = true;
}

/* Gives the records, or NULL for lack of memory. */
static struct ug_loss_record *classify(const Py_buffer *leaves, const Py_buffer *values,
                                       struct ug_leak_result *result)
{
    struct ug_scan *scan = &job->scan;
    for (const uint64_t *pair = leaves->buf, *end = pair + leaves->len / 8; pair < end; pair += 2)
        if (!add_leaf(pair[1], pair[0]))
            return NULL;
    scan->pending = calloc(scan->count + 2ull, sizeof *scan->pending);
    scan->index = calloc(scan->count + 2ull, sizeof *scan->index);
    job->verdicts = calloc(UG_STACK_UNITS, 1);
    if (!scan->pending || !scan->index || !job->verdicts)
        return NULL;
    choose_dense_stretch(scan);
    ug_scan_begin(scan);
    for (const uint64_t *value = values->buf, *end = value + values->len / 8; value < end; value++)
        ug_scan_value(scan, *value);
    for (uint32_t at = 0; at < scan->count; at++)
        if (is_foreign(scan->blocks[at].stack))
            ug_scan_value(scan, scan->blocks[at].address);
    for (const struct ug_leak_region *each = scan->regions; each < scan->regions + scan->region_count; each++)
        if (each->flags & UG_REGION_ROOT && each->flags & UG_REGION_CODE && !(each->flags & UG_REGION_FILE))
            scan_operands(each);
    if (scan->count)
        ug_scan_finish(scan);
    for (uint32_t at = 0; at < scan->count; at++)
        scan->blocks[at].is_container |= is_foreign(scan->blocks[at].stack);
    struct ug_loss_record *records = malloc((scan->count + 1ull) * sizeof *records);
    if (records)
        ug_scan_sum(scan, records, result);
    return records;
}

static PyObject *scan(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int memory, page_map;
    Py_buffer settings, leaves, regions, values;
    PyObject *resume;
    if (!PyArg_ParseTuple(arguments, "iiy*y*y*y*O", &memory, &page_map, &settings, &leaves, &regions, &values,
                          &resume))
        return NULL;
    struct job own = {
        .scan = {.regions = regions.buf, .region_count = regions.len / sizeof *own.scan.regions}};
    struct ug_leak_result result = {0};
    struct ug_loss_record *records = NULL;
    memcpy(&own.settings, settings.buf, Py_MIN((size_t)settings.len, sizeof own.settings));
    own.scan.heuristics = own.settings.heuristics;
    struct mirror mirror = {.memory = memory, .page_map = page_map};
    if (open_mirror(own.mirror = &mirror, own.settings.room)) {
        PyThreadState *state = PyEval_SaveThread();
        job = &own;
        bool has_failed = false;
        if (own.settings.copies_first && has_copied()) {
            PyEval_RestoreThread(state);
            PyObject *nothing = PyObject_CallNoArgs(resume);
            has_failed = !nothing;
            Py_XDECREF(nothing);
            state = PyEval_SaveThread();
        }
        records = has_failed ? NULL : classify(&leaves, &values, &result);
        job = NULL;
        munmap(mirror.data, mirror_size(&mirror));
        PyEval_RestoreThread(state);
    }
    PyObject *answer = records            ? Py_BuildValue("y#y#", &result, (Py_ssize_t)sizeof result, records,
                                                          (Py_ssize_t)(result.count * sizeof *records))
                       : PyErr_Occurred() ? NULL
                                          : PyErr_NoMemory();
    void *arrays[] = {records, own.scan.blocks, own.scan.pending, own.scan.index, own.freed, own.verdicts};
    for (size_t index = 0; index < Py_ARRAY_LENGTH(arrays); index++)
        free(arrays[index]);
    PyBuffer_Release(&settings), PyBuffer_Release(&leaves), PyBuffer_Release(&regions),
        PyBuffer_Release(&values);
    return answer;
}

static PyMethodDef methods[] = {
    {"scan", scan, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_reader", .m_methods = methods};

PyMODINIT_FUNC PyInit__reader(void)
{
    return PyModule_Create(&definition);
}
