/* Passes the bytes of a socket to whatever makes sense of them. A subclass deals with all that interrupts
 * that. */
#include "native.h"

#define MOST_ZEROS (1 << 16)

/* Gives the bytes that are left, after the sink has failed. */
static PyObject *recover(Tap *tap, PyObject *const arguments[3])
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    PyObject *rest =
        PyObject_CallMethod(&tap->base, "recover", "OOOO", arguments[0], arguments[1], arguments[2], error);
    Py_DECREF(type);
    Py_DECREF(error);
    Py_XDECREF(traceback);
    return rest;
}

/* Takes over the reference to `data`. */
static bool pass(Tap *tap, PyObject *time, bool is_read, PyObject *data)
{
    while (data && PyBytes_Check(data) && PyBytes_GET_SIZE(data)) {
        PyObject *arguments[] = {time, is_read ? Py_True : Py_False, data};
        if (!tap->sink)
            Py_SETREF(data, PyObject_CallMethod(&tap->base, "begin", "OO", arguments[1], data));
        else if (!drop(PyObject_Vectorcall(tap->sink, arguments, Py_ARRAY_LENGTH(arguments), NULL)))
            Py_SETREF(data, recover(tap, arguments));
        else
            break;
    }
    return drop(data);
}

bool ug_feed(Tap *tap, long long nanoseconds, bool is_read, long long size, const char *data)
{
    static char zeros[MOST_ZEROS];
    PyObject *time = PyLong_FromLongLong(nanoseconds);
    bool is_done = time;
    ((Connection *)tap->link)->is_blind = !data;
    if (data)
        is_done = is_done && pass(tap, time, is_read, PyBytes_FromStringAndSize(data, size));
    for (; is_done && !data && size > 0 && tap->sink && tap->pads; size -= MOST_ZEROS)
        is_done = pass(tap, time, is_read, PyBytes_FromStringAndSize(zeros, Py_MIN(size, MOST_ZEROS)));
    Py_XDECREF(time);
    return is_done;
}

static PyObject *feed(Tap *tap, PyObject *parameters)
{
    long long time;
    int is_read;
    const char *data;
    Py_ssize_t size;
    return none_if(PyArg_ParseTuple(parameters, "Lpy#", &time, &is_read, &data, &size) &&
                   ug_feed(tap, time, is_read, size, data));
}

static int set_up(Tap *tap, PyObject *parameters, PyObject *Py_UNUSED(keywords))
{
    PyObject *link;
    if (!PyArg_ParseTuple(parameters, "O!b", &ug_connection_type, &link, &tap->pads))
        return -1;
    tap->link = Py_NewRef(link);
    return 0;
}

static PyMemberDef members[] = {MEMBER(Tap, sink, T_OBJECT_EX), {0}};
static PyMethodDef methods[] = {METHOD("feed", feed, METH_VARARGS), {0}};

PyTypeObject ug_tap_type =
    TYPE(Tap, .tp_init = (initproc)set_up, .tp_members = members, .tp_methods = methods);
