/* Searches of a whole module for references to its code and its GOT.
 *
 * They match bytes and decode nothing, so they find every real reference and some that are not. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>

#define TAKEN 0x80
#define MOST_SEGMENTS 64

struct segment {
    const uint8_t *bytes;
    uint64_t address, size;
    int is_code;
};

struct search {
    uint8_t *marks;
    uint64_t start, size;
    bool with_calls;
    uint64_t *tables; /* what each lea points to: any of them may be a jump table */
    size_t table_count, table_capacity;
};

static int64_t displacement(const uint8_t *bytes)
{
    int32_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

/* REX.W, the opcode, and a ModRM byte that means [rip + displacement]. */
static bool is_rip_relative(const uint8_t *bytes, uint8_t opcode)
{
    return bytes[0] == opcode && (bytes[-1] & 0xf8) == 0x48 && (bytes[1] & 0xc7) == 0x05;
}

static bool take(struct search *search, uint64_t address)
{
    if (address - search->start >= search->size)
        return false;
    search->marks[address - search->start] |= TAKEN;
    return true;
}

static void count_jump(struct search *search, uint64_t address)
{
    if (address - search->start < search->size && search->marks[address - search->start] != 0xff)
        search->marks[address - search->start]++; /* many jumps carry into TAKEN, which errs safely */
}

static bool add_table(struct search *search, uint64_t address)
{
    if (search->table_count == search->table_capacity) {
        size_t capacity = 2 * search->table_capacity + 1024;
        uint64_t *tables = realloc(search->tables, capacity * sizeof *tables);
        if (!tables)
            return false;
        search->tables = tables;
        search->table_capacity = capacity;
    }
    search->tables[search->table_count++] = address;
    return true;
}

/* Bytes are sifted 16 at a time, since few can begin what is sought. */
typedef uint8_t block __attribute__((vector_size(16)));
typedef block sieve(block first, block second);

/* The first offset from `offset` on whose byte and the next pass the sieve; near the end, any offset. */
static inline uint64_t sift(const uint8_t *bytes, uint64_t size, uint64_t offset, sieve *passes)
{
    for (; offset + sizeof(block) < size; offset += sizeof(block)) {
        block first, second;
        uint64_t halves[2];
        memcpy(&first, bytes + offset, sizeof first);
        memcpy(&second, bytes + offset + 1, sizeof second);
        block passed = passes(first, second);
        memcpy(halves, &passed, sizeof halves);
        if (halves[0] | halves[1])
            return offset + (halves[0] ? __builtin_ctzll(halves[0]) / 8 : 8 + __builtin_ctzll(halves[1]) / 8);
    }
    return offset;
}

static inline block may_refer_to_code(block first, block second)
{
    return (block)(((first & 0xfe) == 0xe8) | ((first == 0x0f) & ((second & 0xf0) == 0x80)) |
                   ((first == 0x8d) & ((second & 0xc7) == 0x05)));
}

static inline block may_use_slot(block first, block second)
{
    return (block)(((first == 0xff) | (first == 0x8b)) & ((second & 0xc7) == 0x05));
}

static bool search_code(struct search *search, const struct segment *code, bool fixed)
{
    for (uint64_t offset = 0; fixed && offset + 4 <= code->size; offset++)
        take(search, displacement(code->bytes + offset));
    for (uint64_t offset = 0;
         (offset = sift(code->bytes, code->size, offset, may_refer_to_code)) + 5 <= code->size; offset++) {
        const uint8_t *at = code->bytes + offset;
        uint64_t address = code->address + offset;
        if (*at == 0xe8) {
            if (search->with_calls)
                take(search, address + 5 + displacement(at + 1));
        } else if (*at == 0xe9) {
            count_jump(search, address + 5 + displacement(at + 1));
        } else if (offset + 6 > code->size) {
            continue;
        } else if (*at == 0x0f && (at[1] & 0xf0) == 0x80) {
            count_jump(search, address + 6 + displacement(at + 2));
        } else if (offset && is_rip_relative(at, 0x8d)) {
            take(search, address + 6 + displacement(at + 2));
            if (!add_table(search, address + 6 + displacement(at + 2)))
                return false;
        }
    }
    return true;
}

static int compare_addresses(const void *left, const void *right)
{
    return (*(const uint64_t *)left > *(const uint64_t *)right) -
           (*(const uint64_t *)left < *(const uint64_t *)right);
}

/* Stored addresses, and tables of offsets from their own start. A table ends before the next begins. */
static void search_data(struct search *search, const struct segment *data)
{
    for (uint64_t offset = -data->address % 8, word; offset + 8 <= data->size; offset += 8) {
        memcpy(&word, data->bytes + offset, sizeof word);
        take(search, word);
    }
    for (size_t index = 0; index < search->table_count; index++) {
        uint64_t table = search->tables[index];
        uint64_t next = index + 1 < search->table_count ? search->tables[index + 1] : UINT64_MAX;
        if (table - data->address >= data->size)
            continue;
        for (uint64_t entry = table; entry < next && entry - data->address + 4 <= data->size; entry += 4)
            if (!take(search, table + displacement(data->bytes + (entry - data->address))))
                break;
    }
}

static bool read_segments(PyObject *rows, const Py_buffer *file, struct segment *segments)
{
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(rows); index++) {
        unsigned long long offset, address, size;
        int is_code;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(rows, index), "KKKp", &offset, &address, &size, &is_code))
            return false;
        if (index == MOST_SEGMENTS || offset > (size_t)file->len || size > file->len - offset) {
            PyErr_SetString(PyExc_ValueError, "too many segments, or one outside the file");
            return false;
        }
        segments[index] = (struct segment){(const uint8_t *)file->buf + offset, address, size, is_code};
    }
    return true;
}

/* A byte for each address from start to end: how many 32-bit jumps lead there, plus TAKEN if it is called or
 * its address is kept anywhere. `fixed` is for a program whose code may hold absolute addresses. */
static PyObject *references(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_buffer file;
    PyObject *rows, *marks = NULL;
    unsigned long long start, end;
    int fixed, with_calls;
    struct segment segments[MOST_SEGMENTS];
    if (!PyArg_ParseTuple(arguments, "y*O!KKpp", &file, &PyTuple_Type, &rows, &start, &end, &fixed,
                          &with_calls))
        return NULL;
    if (read_segments(rows, &file, segments) && (marks = PyByteArray_FromStringAndSize(NULL, end - start))) {
        struct search search = {.marks = (uint8_t *)PyByteArray_AS_STRING(marks),
                                .start = start,
                                .size = end - start,
                                .with_calls = with_calls};
        const struct segment *last = segments + PyTuple_GET_SIZE(rows);
        bool enough_memory = true;
        memset(search.marks, 0, search.size);
        for (const struct segment *segment = segments; segment < last; segment++)
            enough_memory &= !segment->is_code || search_code(&search, segment, fixed);
        if (search.tables)
            qsort(search.tables, search.table_count, sizeof *search.tables, compare_addresses);
        for (const struct segment *segment = segments; segment < last; segment++)
            search_data(&search, segment);
        free(search.tables);
        if (!enough_memory)
            Py_SETREF(marks, PyErr_NoMemory());
    }
    PyBuffer_Release(&file);
    return marks;
}

/* (the instruction's end, its ModRM byte or 0 for a load, the slot) for each call, jump or load through a
 * word from low to high. */
static PyObject *slot_uses(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_buffer code;
    unsigned long long address, low, high;
    if (!PyArg_ParseTuple(arguments, "y*KKK", &code, &address, &low, &high))
        return NULL;
    PyObject *uses = PyList_New(0);
    for (uint64_t offset = 1, size = code.len;
         uses && (offset = sift(code.buf, size, offset - 1, may_use_slot) + 1) + 5 <= size; offset++) {
        const uint8_t *modrm = (const uint8_t *)code.buf + offset;
        bool transfers = modrm[-1] == 0xff && (*modrm == 0x15 || *modrm == 0x25);
        unsigned long long end = address + offset + 5, slot = end + displacement(modrm + 1);
        if (slot < low || slot > high || !(transfers || (offset > 1 && is_rip_relative(modrm - 1, 0x8b))))
            continue;
        PyObject *use = Py_BuildValue("KiK", end, transfers ? *modrm : 0, slot);
        if (!use || PyList_Append(uses, use) < 0)
            Py_CLEAR(uses);
        Py_XDECREF(use);
    }
    PyBuffer_Release(&code);
    return uses;
}

static PyMethodDef methods[] = {
    {"references", references, METH_VARARGS, NULL},
    {"slot_uses", slot_uses, METH_VARARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_scan", .m_methods = methods};

PyMODINIT_FUNC PyInit__scan(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        (PyModule_AddIntMacro(module, TAKEN) < 0 || PyModule_AddIntMacro(module, MOST_SEGMENTS) < 0))
        Py_CLEAR(module);
    return module;
}
