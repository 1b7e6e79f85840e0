/* Puts lines of JSON together. */
#include "native.h"

bool ug_grow(Lines *lines, size_t size)
{
    size_t capacity = 2 * (lines->size + size) + 1;
    char *larger = PyMem_Realloc(lines->text, capacity);
    if (!larger)
        return PyErr_NoMemory();
    lines->text = larger;
    lines->capacity = capacity;
    return true;
}

bool ug_put_number(Lines *lines, long long number, int decimals)
{
    char digits[32], *end = digits + sizeof digits, *start = end;
    unsigned long long rest = number < 0 ? -(unsigned long long)number : (unsigned long long)number;
    for (int place = 0; place < decimals; place++, rest /= 10)
        *--start = '0' + rest % 10;
    if (decimals)
        *--start = '.';
    do
        *--start = '0' + rest % 10;
    while (rest /= 10);
    if (number < 0)
        *--start = '-';
    return ug_put(lines, start, end - start);
}

static bool is_plain(unsigned char byte)
{
    return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
}

static bool put_string(Lines *lines, const char *data, Py_ssize_t size)
{
    Py_ssize_t plain = 0;
    while (plain < size && is_plain(data[plain]))
        plain++;
    if (plain == size)
        return PUT(lines, "\"") && ug_put(lines, data, size) && PUT(lines, "\"");
    PyObject *json = PyImport_ImportModule("json");
    PyObject *text = json ? PyUnicode_DecodeUTF8(data, size, "backslashreplace") : NULL;
    PyObject *quoted = text ? PyObject_CallMethod(json, "dumps", "O", text) : NULL;
    bool is_done = quoted && ug_put_piece(lines, quoted);
    Py_XDECREF(json);
    Py_XDECREF(text);
    Py_XDECREF(quoted);
    return is_done;
}

bool ug_put_piece(Lines *lines, PyObject *piece)
{
    if (PyBytes_Check(piece))
        return put_string(lines, PyBytes_AS_STRING(piece), PyBytes_GET_SIZE(piece));
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(piece, &size);
    return text && ug_put(lines, text, size);
}

static PyObject *add(Lines *lines, PyObject *text)
{
    return none_if(ug_put_piece(lines, text));
}

static PyObject *take(Lines *lines, PyObject *Py_UNUSED(nothing))
{
    PyObject *text = PyBytes_FromStringAndSize(lines->text, lines->size);
    lines->size = 0;
    return text;
}

static void free_lines(PyObject *self)
{
    PyMem_Free(((Lines *)self)->text);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject ug_lines_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "underglass.tools.scope._native.Lines",
    .tp_basicsize = sizeof(Lines),
    .tp_dealloc = free_lines,
    .tp_methods = (PyMethodDef[]){METHOD("add", add, METH_O), METHOD("take", take, METH_NOARGS), {0}},
    .tp_new = PyType_GenericNew,
};

bool ug_begin_event(Emitter *source, long long time, long long channel, const char *type, const char *name)
{
    Lines *lines = (Lines *)source->lines;
    return PUT(lines, "{\"type\":\"evt\",") && ug_put_piece(lines, source->start) &&
           PUT(lines, ",\"_channel\":\"") && ug_put_number(lines, channel, 0) &&
           PUT(lines, "\",\"body\":{\"sourcetype\":\"") && ug_put(lines, type, strlen(type)) &&
           PUT(lines, "\",\"_time\":") && ug_put_number(lines, time / 1000, 6) &&
           PUT(lines, ",\"source\":\"") && ug_put(lines, name, strlen(name)) && PUT(lines, "\",") &&
           ug_put_piece(lines, source->middle) && PUT(lines, ",\"data\":{");
}

static PyObject *emit(Emitter *source, PyObject *parameters)
{
    long long time, channel;
    const char *type, *name;
    PyObject *data;
    return none_if(PyArg_ParseTuple(parameters, "LLssU", &time, &channel, &type, &name, &data) &&
                   ug_begin_event(source, time, channel, type, name) &&
                   ug_put_piece((Lines *)source->lines, data) && END_EVENT((Lines *)source->lines));
}

static int set_up(Emitter *source, PyObject *parameters, PyObject *Py_UNUSED(keywords))
{
    PyObject *lines, *start, *middle;
    if (!PyArg_ParseTuple(parameters, "O!UU", &ug_lines_type, &lines, &start, &middle))
        return -1;
    source->lines = Py_NewRef(lines);
    source->start = Py_NewRef(start);
    source->middle = Py_NewRef(middle);
    return (source->ids = PyUnicode_FromString("")) && (source->responses = PyDict_New()) ? 0 : -1;
}

static PyMemberDef members[] = {
    MEMBER(Emitter, lines, T_OBJECT_EX),        MEMBER(Emitter, ids, T_OBJECT_EX),
    MEMBER(Emitter, responses, T_OBJECT_EX),    MEMBER(Emitter, files_opened, T_LONGLONG),
    MEMBER(Emitter, files_closed, T_LONGLONG),  MEMBER(Emitter, bytes_read, T_LONGLONG),
    MEMBER(Emitter, bytes_written, T_LONGLONG), {0},
};
static PyMethodDef methods[] = {METHOD("emit", emit, METH_VARARGS), {0}};

PyTypeObject ug_emitter_type =
    TYPE(Emitter, .tp_init = (initproc)set_up, .tp_members = members, .tp_methods = methods);
