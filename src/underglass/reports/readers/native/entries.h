/* A profile's entries, packed in a bytearray: each is a key, then `width` figures. packed.py owns the arrays.
 */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

typedef __int128 __attribute__((aligned(8))) figure;

/* Of names, as their PackedProfile numbers them. 0 is "???". */
enum { NAME, HOME, OBJECT, SOURCE, CALLEE_NAME, CALLEE_HOME, CALLEE_OBJECT, NAME_COUNT };

struct position {
    int64_t line;
    uint64_t address;
};

struct key {
    uint32_t names[NAME_COUNT];
    uint32_t is_call;
    struct position here, target;
};

struct entry {
    struct key key;
    figure figures[]; /* the number of calls, then a cost for each event */
};

static inline size_t entry_size(Py_ssize_t width)
{
    return sizeof(struct entry) + width * sizeof(figure);
}

PyObject *figures_as_tuple(const figure *figures, Py_ssize_t count);
PyObject *read_body(PyObject *module, PyObject *arguments);
PyObject *add_entries(PyObject *module, PyObject *arguments);
PyObject *unpack_entries(PyObject *module, PyObject *arguments);
