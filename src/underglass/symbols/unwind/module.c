/* The Python face of the table builder and of the walker; _native.pyi describes it. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "builder.h"

/* No process has this address. The walker finds the registers that it starts from there. */
#define REGISTERS_ADDRESS (1ull << 62)

/* The walk in progress. `read` can start another on the same thread, so each restores the one before. */
static _Thread_local struct target {
    PyObject *read;
    const char *registers;
} target;

static inline bool ug_read(void *to, uint64_t from, size_t size)
{
    if (from - REGISTERS_ADDRESS <= 8 * UG_CONTEXT_WORDS - size) {
        memcpy(to, target.registers + (from - REGISTERS_ADDRESS), size);
        return true;
    }
    if (from >= REGISTERS_ADDRESS || PyErr_Occurred())
        return false;
    PyObject *data = PyObject_CallFunction(target.read, "Kn", (unsigned long long)from, (Py_ssize_t)size);
    char *bytes;
    Py_ssize_t length;
    bool complete = data && !PyBytes_AsStringAndSize(data, &bytes, &length) && (size_t)length == size;
    if (complete)
        memcpy(to, bytes, size);
    Py_XDECREF(data);
    return complete;
}

#include "unwind.h"

#define SECTION_COUNT 3

static PyObject *table_and_damage(struct frame_section *sections, uint64_t code_start, uint32_t code_size)
{
    PyThreadState *thread = PyEval_SaveThread();
    struct ug_unwind_table *table =
        ug_build_unwind_table(sections, SECTION_COUNT, code_start, code_start + code_size);
    PyEval_RestoreThread(thread);
    if (!table)
        return PyErr_NoMemory();
    PyObject *result = Py_BuildValue("y#(nn)(nn)", table, table_size(table), sections[0].damaged_count,
                                     sections[0].first_damaged_offset, sections[1].damaged_count,
                                     sections[1].first_damaged_offset);
    free(table);
    return result;
}

static PyObject *build_table(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    unsigned long long code_start, eh_frame_address;
    unsigned code_size;
    Py_buffer buffers[SECTION_COUNT];
    if (!PyArg_ParseTuple(arguments, "KIKy*y*y*", &code_start, &code_size, &eh_frame_address, &buffers[0],
                          &buffers[1], &buffers[2]))
        return NULL;
    struct frame_section sections[SECTION_COUNT] = {{.link_address = eh_frame_address, .is_eh_frame = true}};
    for (size_t i = 0; i < SECTION_COUNT; i++) {
        sections[i].data = buffers[i].buf;
        sections[i].size = buffers[i].len;
    }
    PyObject *result = table_and_damage(sections, code_start, code_size);
    for (size_t i = 0; i < SECTION_COUNT; i++)
        PyBuffer_Release(&buffers[i]);
    return result;
}

/* A table in another process is given by its address, and one in this process as itself. */
static int table_address(PyObject *object, uint64_t *address)
{
    if (!PyBytes_Check(object)) {
        *address = PyLong_AsUnsignedLongLong(object);
        return !PyErr_Occurred();
    }
    const struct ug_unwind_table *table = (const void *)PyBytes_AS_STRING(object);
    size_t size = PyBytes_GET_SIZE(object);
    if (size < sizeof *table || size != table_size(table)) {
        PyErr_SetString(PyExc_ValueError, "not an unwind table; pass what build_table returned");
        return 0;
    }
    *address = (uintptr_t)table;
    return 1;
}

static PyObject *build_directory(PyObject *Py_UNUSED(module), PyObject *rows)
{
    Py_ssize_t count = PyTuple_Size(rows);
    if (count < 0)
        return NULL;
    struct ug_unwind_directory *directory;
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, sizeof *directory + count * sizeof *directory->modules);
    if (!bytes)
        return NULL;
    directory = (void *)PyBytes_AS_STRING(bytes);
    directory->count = count;
    for (Py_ssize_t i = 0; bytes && i < count; i++) {
        struct ug_unwind_module *module = &directory->modules[i];
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(rows, i), "KKKO&", &module->start, &module->end, &module->bias,
                              table_address, &module->table))
            Py_CLEAR(bytes);
    }
    return bytes;
}

static PyObject *walk(PyObject *module, PyObject *arguments)
{
    PyObject *rows, *directory;
    struct target outer = target, inner;
    Py_ssize_t registers_size, limit;
    if (!PyArg_ParseTuple(arguments, "Oy#On", &rows, &inner.registers, &registers_size, &inner.read, &limit))
        return NULL;
    if (registers_size != 8 * UG_CONTEXT_WORDS || limit < 0)
        return PyErr_Format(PyExc_ValueError, "give %d registers and a limit of 0 or more", UG_CONTEXT_WORDS);
    if (!(directory = build_directory(module, rows)))
        return NULL;
    uint64_t *frames = PyMem_New(uint64_t, limit);
    PyObject *result = NULL;
    if (frames) {
        target = inner;
        size_t count =
            ug_unwind_context((void *)PyBytes_AS_STRING(directory), REGISTERS_ADDRESS, frames, limit);
        target = outer;
        result = PyErr_Occurred() ? NULL : PyBytes_FromStringAndSize((char *)frames, count * sizeof *frames);
    } else {
        PyErr_NoMemory();
    }
    PyMem_Free(frames);
    Py_DECREF(directory);
    return result;
}

static PyMethodDef functions[] = {
    {"build_table", build_table, METH_VARARGS, NULL},
    {"build_directory", build_directory, METH_O, NULL},
    {"walk", walk, METH_VARARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void)
{
    return PyModuleDef_Init(&definition);
}
