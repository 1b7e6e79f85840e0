/* Copies the records of rings into a batch. It trusts nothing there: the program can write over them. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <x86intrin.h>

#include "runtime_layouts.h"

#include "interposition_layouts.h"

#define RING_OFFSET (UG_PAGE_SIZE + UG_THREAD_SCRATCH_SIZE)

/* Gives the new part, or NULL. */
static void *extend(PyObject *array, size_t size)
{
    size_t old = PyByteArray_GET_SIZE(array);
    return PyByteArray_Resize(array, old + size) < 0 ? NULL : PyByteArray_AS_STRING(array) + old;
}

static bool end_at(PyObject *array, const void *end)
{
    return !PyByteArray_Resize(array, (const char *)end - PyByteArray_AS_STRING(array));
}

static PyObject *take(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_buffer view;
    PyObject *entries, *data;
    long long until, now;
    double period;
    if (!PyArg_ParseTuple(arguments, "y*YYLLd", &view, &entries, &data, &until, &now, &period))
        return NULL;
    const struct ug_thread *thread = view.buf;
    uint64_t end = __atomic_load_n(&thread->head, __ATOMIC_ACQUIRE), position = thread->tail;
    bool is_damaged = end - position > UG_RING_SIZE;
    /* A lap's last record counts only as far as the end of the ring. */
    size_t most = is_damaged ? 0 : end - position + UG_MOST_DATA;
    size_t most_records = is_damaged ? 0 : (end - position) / sizeof(struct ug_message_head) + 2;
    struct ug_entry *entry = extend(entries, most_records * sizeof *entry);
    char *next = entry ? extend(data, most) : NULL;
    while (next && position != end && !is_damaged) {
        const char *record = (const char *)view.buf + RING_OFFSET + position % UG_RING_SIZE;
        struct ug_message_head head = *(const volatile struct ug_message_head *)record;
        uint64_t following = Py_MIN(position + head.record.size, (position | (UG_RING_SIZE - 1)) + 1);
        int64_t age = until - head.record.time;
        is_damaged = head.length > UG_MOST_DATA ||
                     head.record.size != sizeof head + ((head.length + 7) & ~7) ||
                     following - position > end - position || age < -(int64_t)UG_MOST_TICKS_AHEAD;
        if (is_damaged || age < 0)
            break;
        __builtin_prefetch(record + 1024);
        *entry++ = (struct ug_entry){now - (int64_t)(age * period),
                                     head.record.kind,
                                     thread->pid,
                                     thread->tid,
                                     head.length,
                                     head.first,
                                     head.second,
                                     next - PyByteArray_AS_STRING(data)};
        next = mempcpy(next, record + sizeof head, head.length);
        position = following;
    }
    PyBuffer_Release(&view);
    bool is_done = next && end_at(entries, entry) && end_at(data, next);
    return is_done ? Py_BuildValue("Ki", is_damaged ? end : position, is_damaged) : NULL;
}

/* Merges the runs that are in order already, one for each ring. It is stable. */
static size_t merge_runs(struct ug_entry *to, const struct ug_entry *from, size_t count)
{
    size_t merges = 0;
    for (const struct ug_entry *end = from + count, *middle, *stop; from < end; from = stop, merges++) {
        for (middle = from + 1; middle < end && middle[-1].time <= middle->time;)
            middle++;
        for (stop = middle + (middle < end); stop < end && stop[-1].time <= stop->time;)
            stop++;
        for (const struct ug_entry *right = middle; from < middle || right < stop;)
            *to++ = right == stop || (from < middle && from->time <= right->time) ? *from++ : *right++;
    }
    return merges;
}

static PyObject *sort(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *array;
    if (!PyArg_ParseTuple(arguments, "Y", &array))
        return NULL;
    struct ug_entry *entries = (void *)PyByteArray_AS_STRING(array);
    size_t count = PyByteArray_GET_SIZE(array) / sizeof *entries, runs;
    struct ug_entry *merged = PyMem_New(struct ug_entry, count);
    if (!merged)
        return PyErr_NoMemory();
    do {
        runs = merge_runs(merged, entries, count);
        memcpy(entries, merged, count * sizeof *entries);
    } while (runs > 1);
    PyMem_Free(merged);
    Py_RETURN_NONE;
}

static PyObject *unpack(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *entries, *data;
    if (!PyArg_ParseTuple(arguments, "YY", &entries, &data))
        return NULL;
    const struct ug_entry *entry = (const void *)PyByteArray_AS_STRING(entries);
    PyObject *messages = PyList_New(PyByteArray_GET_SIZE(entries) / sizeof *entry);
    for (Py_ssize_t index = 0; messages && index < PyList_GET_SIZE(messages); index++, entry++) {
        PyObject *message =
            Py_BuildValue("LIIILLy#", entry->time, entry->kind, entry->pid, entry->tid, entry->first,
                          entry->second, PyByteArray_AS_STRING(data) + entry->start, (Py_ssize_t)entry->size);
        if (!message) {
            Py_DECREF(messages);
            return NULL;
        }
        PyObject_GC_UnTrack(message); /* it can be in no cycle */
        PyList_SET_ITEM(messages, index, message);
    }
    return messages;
}

static PyObject *ticks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    uint64_t count = __rdtsc();
    _mm_lfence(); /* no ring may be read before this moment */
    return PyLong_FromUnsignedLongLong(count);
}

static PyMethodDef methods[] = {
    {"take", take, METH_VARARGS, NULL},
    {"sort", sort, METH_VARARGS, NULL},
    {"unpack", unpack, METH_VARARGS, NULL},
    {"ticks", ticks, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_reader", .m_methods = methods};

PyMODINIT_FUNC PyInit__reader(void)
{
    return PyModule_Create(&definition);
}
