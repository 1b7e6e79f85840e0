/* Adding entries up by key, and giving them to Python. */
#include "entries.h"

static PyObject *as_integer(figure value)
{
    char text[36];
    if (value == (int64_t)value)
        return PyLong_FromLongLong((int64_t)value);
    unsigned __int128 size = value < 0 ? -value : value;
    snprintf(text, sizeof text, "%c%lx%016lx", "+-"[value < 0], (uint64_t)(size >> 64), (uint64_t)size);
    return PyLong_FromString(text, NULL, 16);
}

PyObject *figures_as_tuple(const figure *figures, Py_ssize_t count)
{
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t at = 0; tuple && at < count; at++) {
        PyObject *value = as_integer(figures[at]);
        if (value)
            PyTuple_SET_ITEM(tuple, at, value);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* An index is a power of two of slots, at most half in use. Each has an entry's offset plus one, or zero. */
static size_t *slot_for(PyObject *index, const char *entries, const struct key *key)
{
    uint64_t words[sizeof *key / 8], hash = 0;
    memcpy(words, key, sizeof words);
    for (size_t at = 0; at < Py_ARRAY_LENGTH(words); at++)
        hash = (hash ^ hash >> 29 ^ words[at]) * 0x9e3779b97f4a7c15;
    size_t *slots = (size_t *)PyByteArray_AS_STRING(index), mask = PyByteArray_GET_SIZE(index) / 8 - 1;
    for (hash >>= 24; slots[hash & mask] && memcmp(entries + slots[hash & mask] - 1, key, sizeof *key);)
        hash++;
    return &slots[hash & mask];
}

static bool make_room(PyObject *index, PyObject *entries, size_t size)
{
    size_t used = PyByteArray_GET_SIZE(entries), slots = PyByteArray_GET_SIZE(index) / 8;
    if (2 * used < slots * size)
        return true;
    slots = slots ? 2 * slots : 1024;
    if (PyByteArray_Resize(index, 8 * slots) < 0)
        return false;
    memset(PyByteArray_AS_STRING(index), 0, 8 * slots);
    const char *all = PyByteArray_AS_STRING(entries);
    for (size_t at = 0; at < used; at += size)
        *slot_for(index, all, (const struct key *)(all + at)) = at + 1;
    return true;
}

PyObject *add_entries(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *sums, *index, *more;
    Py_ssize_t width, bytes;
    const uint32_t *numbers;
    if (!PyArg_ParseTuple(arguments, "YYYy#n", &sums, &index, &more, &numbers, &bytes, &width))
        return NULL;
    size_t size = entry_size(width);
    for (Py_ssize_t at = 0; at < PyByteArray_GET_SIZE(more); at += size) {
        const struct entry *entry = (const void *)(PyByteArray_AS_STRING(more) + at);
        struct key key = entry->key;
        for (unsigned name = 0; name < NAME_COUNT; name++)
            key.names[name] = numbers[key.names[name]];
        if (!make_room(index, sums, size))
            return NULL;
        size_t *slot = slot_for(index, PyByteArray_AS_STRING(sums), &key), end = PyByteArray_GET_SIZE(sums);
        if (!*slot) {
            if (PyByteArray_Resize(sums, end + size) < 0)
                return NULL;
            memcpy(memset(PyByteArray_AS_STRING(sums) + end, 0, size), &key, sizeof key);
            *slot = end + 1;
        }
        struct entry *sum = (void *)(PyByteArray_AS_STRING(sums) + *slot - 1);
        for (Py_ssize_t event = 0; event < width; event++)
            sum->figures[event] += entry->figures[event];
    }
    Py_RETURN_NONE;
}

PyObject *unpack_entries(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *entries, *take;
    Py_ssize_t width;
    if (!PyArg_ParseTuple(arguments, "YnO", &entries, &width, &take))
        return NULL;
    for (Py_ssize_t at = 0; at < PyByteArray_GET_SIZE(entries); at += entry_size(width)) {
        const struct entry *entry = (const void *)(PyByteArray_AS_STRING(entries) + at);
        const struct key *key = &entry->key;
        const uint32_t *names = key->names;
        PyObject *call = key->is_call ? Py_BuildValue("(III)(ILK)", names[CALLEE_NAME], names[CALLEE_HOME],
                                                      names[CALLEE_OBJECT], names[CALLEE_HOME],
                                                      key->target.line, key->target.address)
                                      : Py_NewRef(Py_None);
        PyObject *done = PyObject_CallFunction(take, "(III)(ILK)NN", names[NAME], names[HOME], names[OBJECT],
                                               names[SOURCE], key->here.line, key->here.address, call,
                                               figures_as_tuple(entry->figures, width));
        if (!done)
            return NULL;
        Py_DECREF(done);
    }
    Py_RETURN_NONE;
}
