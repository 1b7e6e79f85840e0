/* Turns the records of a ring into tuples. It trusts nothing there: the program can write over it. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <x86intrin.h>

#include "runtime_layouts.h"

#include "interposition_layouts.h"

#define RING_OFFSET (UG_PAGE_SIZE + UG_THREAD_SCRATCH_SIZE)

static PyObject *message(const struct ug_message_head *head, const char *data, int64_t time, PyObject *pid,
                         PyObject *tid)
{
    PyObject *items[] = {
        PyLong_FromLongLong(time),
        PyLong_FromLong(head->record.kind),
        Py_NewRef(pid),
        Py_NewRef(tid),
        PyLong_FromLongLong(head->first),
        PyLong_FromLongLong(head->second),
        PyBytes_FromStringAndSize(data, head->length),
    };
    PyObject *tuple = PyTuple_New(Py_ARRAY_LENGTH(items));
    for (size_t index = 0; index < Py_ARRAY_LENGTH(items); index++) {
        if (!items[index])
            Py_CLEAR(tuple);
        if (tuple)
            PyTuple_SET_ITEM(tuple, index, items[index]);
        else
            Py_XDECREF(items[index]);
    }
    if (tuple)
        PyObject_GC_UnTrack(tuple); /* it can be in no cycle */
    return tuple;
}

static PyObject *take(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_buffer view;
    PyObject *messages;
    long long until, now;
    double period;
    if (!PyArg_ParseTuple(arguments, "y*O!LLd", &view, &PyList_Type, &messages, &until, &now, &period))
        return NULL;
    const struct ug_thread *thread = view.buf;
    uint64_t end = __atomic_load_n(&thread->head, __ATOMIC_ACQUIRE), position = thread->tail;
    PyObject *pid = PyLong_FromLong(thread->pid), *tid = PyLong_FromLong(thread->tid);
    int failed = !pid || !tid, is_damaged = end - position > UG_RING_SIZE;
    while (position != end && !failed && !is_damaged) {
        size_t offset = RING_OFFSET + position % UG_RING_SIZE;
        struct ug_message_head head = *(const struct ug_message_head *)((const char *)view.buf + offset);
        uint64_t next = Py_MIN(position + head.record.size, (position | (UG_RING_SIZE - 1)) + 1);
        is_damaged = head.length > UG_MOST_DATA ||
                     head.record.size != sizeof head + ((head.length + 7) & ~7) || next > end;
        int64_t age = until - head.record.time;
        if (is_damaged || age < 0)
            break;
        const char *data = (const char *)view.buf + offset + sizeof head;
        PyObject *tuple = message(&head, data, now - (int64_t)(age * period), pid, tid);
        failed = !tuple || PyList_Append(messages, tuple) < 0;
        Py_XDECREF(tuple);
        position = next;
    }
    Py_XDECREF(pid);
    Py_XDECREF(tid);
    PyBuffer_Release(&view);
    return failed ? NULL : Py_BuildValue("Ki", is_damaged ? end : position, is_damaged);
}

static PyObject *ticks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    uint64_t count = __rdtsc();
    _mm_lfence(); /* no ring may be read before this moment */
    return PyLong_FromUnsignedLongLong(count);
}

static PyMethodDef methods[] = {
    {"take", take, METH_VARARGS, NULL},
    {"ticks", ticks, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_reader", .m_methods = methods};

PyMODINIT_FUNC PyInit__reader(void)
{
    return PyModule_Create(&definition);
}
