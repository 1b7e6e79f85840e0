/* The controller's two hottest loops: counting transfers, and putting an event's line together. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

#include "scope_layouts.h"

/* Counting */

typedef struct {
    PyObject base;
    long long reads, bytes_read, writes, bytes_written;
    char has_ended;
} Counted;

static PyMemberDef counted_members[] = {
    {"reads", T_LONGLONG, offsetof(Counted, reads), READONLY, NULL},
    {"bytes_read", T_LONGLONG, offsetof(Counted, bytes_read), READONLY, NULL},
    {"writes", T_LONGLONG, offsetof(Counted, writes), READONLY, NULL},
    {"bytes_written", T_LONGLONG, offsetof(Counted, bytes_written), READONLY, NULL},
    {"has_ended", T_BOOL, offsetof(Counted, has_ended), READONLY, NULL},
    {NULL, 0, 0, 0, NULL},
};

static PyTypeObject counted_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "underglass.tools.scope._native.Counted",
    .tp_basicsize = sizeof(Counted),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_members = counted_members,
    .tp_new = PyType_GenericNew,
};

enum { TIME, KIND, PID, TID, FIRST, SECOND, DATA, MESSAGE_SIZE };

static PyObject *descriptors_name, *listen_name;

static PyObject *transfer(PyObject *process, PyObject *const *message, int is_read)
{
    PyObject *descriptors = PyObject_GetAttr(process, descriptors_name);
    if (!descriptors)
        return NULL;
    PyObject *found = PyDict_GetItem(descriptors, message[FIRST]);
    Py_DECREF(descriptors); /* the process keeps it */
    if (!found || !PyObject_TypeCheck(found, &counted_type))
        Py_RETURN_NONE;
    Counted *counted = (Counted *)found;
    long long size = PyLong_AsLongLong(message[SECOND]);
    ++*(is_read ? &counted->reads : &counted->writes);
    *(is_read ? &counted->bytes_read : &counted->bytes_written) += size;
    counted->has_ended |= is_read && !size;
    PyObject *listen = size > 0 ? PyObject_GetAttr(found, listen_name) : Py_NewRef(Py_None);
    if (!listen || listen == Py_None)
        return listen;
    PyObject *arguments[] = {message[TIME], is_read ? Py_True : Py_False, message[SECOND], message[DATA]};
    PyObject *result = PyObject_Vectorcall(listen, arguments, Py_ARRAY_LENGTH(arguments), NULL);
    Py_DECREF(listen);
    return result;
}

static PyObject *dispatch(PyObject *Py_UNUSED(module), PyObject *parameters)
{
    PyObject *messages, *processes, *handlers, *otherwise;
    if (!PyArg_ParseTuple(parameters, "O!O!O!O", &PyList_Type, &messages, &PyDict_Type, &processes,
                          &PyDict_Type, &handlers, &otherwise))
        return NULL;
    for (Py_ssize_t index = 0; index < PyList_GET_SIZE(messages); index++) {
        PyObject *tuple = PyList_GET_ITEM(messages, index), *handler, *result;
        if (!PyTuple_Check(tuple) || PyTuple_GET_SIZE(tuple) != MESSAGE_SIZE)
            return PyErr_Format(PyExc_TypeError, "%R is no message", tuple);
        PyObject *const *message = &PyTuple_GET_ITEM(tuple, 0);
        PyObject *process = PyDict_GetItem(processes, message[PID]);
        long kind = PyLong_AsLong(message[KIND]);
        if (process && (kind == UG_SCOPE_READ || kind == UG_SCOPE_WROTE)) {
            result = transfer(process, message, kind == UG_SCOPE_READ);
        } else if (process && (handler = PyDict_GetItem(handlers, message[KIND]))) {
            PyObject *arguments[] = {process,        message[TIME],   message[TID],
                                     message[FIRST], message[SECOND], message[DATA]};
            result = PyObject_Vectorcall(handler, arguments, Py_ARRAY_LENGTH(arguments), NULL);
        } else {
            result = PyObject_Vectorcall(otherwise, message, MESSAGE_SIZE, NULL);
        }
        if (!result)
            return NULL;
        Py_DECREF(result);
    }
    Py_RETURN_NONE;
}

/* Lines */

typedef struct {
    PyObject base;
    char *text;
    size_t size, capacity;
} Lines;

static char *grow(Lines *lines, size_t size)
{
    if (lines->size + size >= lines->capacity) {
        char *text = PyMem_Realloc(lines->text, 2 * (lines->size + size) + 1);
        if (!text)
            return (char *)PyErr_NoMemory();
        lines->text = text;
        lines->capacity = 2 * (lines->size + size) + 1;
    }
    lines->size += size;
    return lines->text + lines->size - size;
}

static int put(Lines *lines, const char *text, size_t size)
{
    char *room = grow(lines, size);
    if (room)
        memcpy(room, text, size);
    return room != NULL;
}

/* The number is in units of the last decimal. */
static int put_number(Lines *lines, long long number, int decimals)
{
    char digits[32], *end = digits + sizeof digits, *start = end;
    unsigned long long rest = number < 0 ? -(unsigned long long)number : (unsigned long long)number;
    for (int place = 0; rest || place <= decimals; place++, rest /= 10) {
        if (place && place == decimals)
            *--start = '.';
        *--start = '0' + rest % 10;
    }
    if (number < 0)
        *--start = '-';
    return put(lines, start, end - start);
}

static int put_piece(Lines *lines, PyObject *piece);

static int put_string(Lines *lines, PyObject *bytes)
{
    const unsigned char *data = (const unsigned char *)PyBytes_AS_STRING(bytes);
    Py_ssize_t size = PyBytes_GET_SIZE(bytes), plain = 0;
    while (plain < size && data[plain] >= ' ' && data[plain] <= '~' && data[plain] != '"' &&
           data[plain] != '\\')
        plain++;
    if (plain == size)
        return put(lines, "\"", 1) && put(lines, (const char *)data, size) && put(lines, "\"", 1);
    PyObject *json = PyImport_ImportModule("json");
    PyObject *text = json ? PyUnicode_DecodeUTF8((const char *)data, size, "backslashreplace") : NULL;
    PyObject *quoted = text ? PyObject_CallMethod(json, "dumps", "O", text) : NULL;
    int is_done = quoted && put_piece(lines, quoted);
    Py_XDECREF(json);
    Py_XDECREF(text);
    Py_XDECREF(quoted);
    return is_done;
}

static int put_pieces(Lines *lines, PyObject *const *pieces, Py_ssize_t count)
{
    while (count--)
        if (!put_piece(lines, *pieces++))
            return 0;
    return 1;
}

static int put_piece(Lines *lines, PyObject *piece)
{
    if (PyUnicode_Check(piece)) {
        Py_ssize_t size;
        const char *text = PyUnicode_AsUTF8AndSize(piece, &size);
        return text && put(lines, text, size);
    }
    if (PyBytes_Check(piece))
        return put_string(lines, piece);
    if (PyTuple_Check(piece))
        return put_pieces(lines, &PyTuple_GET_ITEM(piece, 0), PyTuple_GET_SIZE(piece));
    if (PyFloat_Check(piece))
        return put_number(lines, PyFloat_AS_DOUBLE(piece) * 1e3, 3);
    long long number = PyLong_AsLongLong(piece);
    return (number != -1 || !PyErr_Occurred()) && put_number(lines, number, 0);
}

static PyObject *add(PyObject *self, PyObject *const *pieces, Py_ssize_t count)
{
    return put_pieces((Lines *)self, pieces, count) ? Py_NewRef(Py_None) : NULL;
}

#define PUT(lines, literal) put(lines, literal, sizeof literal - 1)

static PyObject *add_event(PyObject *self, PyObject *const *arguments, Py_ssize_t count)
{
    enum { START, MIDDLE, WHEN, CHANNEL, TYPE, SOURCE, PIECES };
    if (count < PIECES)
        return PyErr_Format(PyExc_TypeError, "an event needs %d arguments", PIECES);
    Lines *lines = (Lines *)self;
    int is_done = put_piece(lines, arguments[START]) && PUT(lines, ",\"_channel\":\"") &&
                  put_piece(lines, arguments[CHANNEL]) && PUT(lines, "\",\"body\":{\"sourcetype\":\"") &&
                  put_piece(lines, arguments[TYPE]) && PUT(lines, "\",\"_time\":") &&
                  put_number(lines, PyLong_AsLongLong(arguments[WHEN]) / 1000, 6) && !PyErr_Occurred() &&
                  PUT(lines, ",\"source\":\"") && put_piece(lines, arguments[SOURCE]) && PUT(lines, "\",") &&
                  put_piece(lines, arguments[MIDDLE]) && PUT(lines, ",\"data\":{") &&
                  put_pieces(lines, arguments + PIECES, count - PIECES) && PUT(lines, "}}}\n");
    return is_done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *take(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    Lines *lines = (Lines *)self;
    PyObject *text = PyBytes_FromStringAndSize(lines->text, lines->size);
    lines->size = 0;
    return text;
}

static void free_lines(PyObject *self)
{
    PyMem_Free(((Lines *)self)->text);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef lines_methods[] = {
    {"add", (PyCFunction)(void (*)(void))add, METH_FASTCALL, NULL},
    {"add_event", (PyCFunction)(void (*)(void))add_event, METH_FASTCALL, NULL},
    {"take", take, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyTypeObject lines_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "underglass.tools.scope._native.Lines",
    .tp_basicsize = sizeof(Lines),
    .tp_dealloc = free_lines,
    .tp_methods = lines_methods,
    .tp_new = PyType_GenericNew,
};

static PyMethodDef methods[] = {{"dispatch", dispatch, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && !((descriptors_name = PyUnicode_InternFromString("descriptors")) &&
                    (listen_name = PyUnicode_InternFromString("listen")) &&
                    !PyModule_AddType(module, &counted_type) && !PyModule_AddType(module, &lines_type)))
        Py_CLEAR(module);
    return module;
}
