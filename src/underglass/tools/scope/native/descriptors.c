/* Counts what passes through descriptors, tells of files, and hands each message to its process. */
#include "native.h"

#include "scope_layouts.h"

typedef struct {
    OBJECTS(*source, *listen, *path);
    long long channel, opened, users, reads, bytes_read, writes, bytes_written;
    char has_ended;
    struct ug_file_facts facts;
} Descriptor, File;

static void begin(Descriptor *descriptor, PyObject *source, long long time)
{
    static long long channels;
    descriptor->source = Py_NewRef(source);
    descriptor->opened = time;
    descriptor->channel = ++channels;
    descriptor->users = 1;
}

static int set_up(Descriptor *descriptor, PyObject *parameters, PyObject *Py_UNUSED(keywords))
{
    PyObject *source;
    long long time;
    if (!PyArg_ParseTuple(parameters, "O!L", &ug_emitter_type, &source, &time))
        return -1;
    begin(descriptor, source, time);
    return 0;
}

static PyMemberDef members[] = {
    MEMBER(Descriptor, listen, T_OBJECT),
    MEMBER(Descriptor, path, T_OBJECT),
    MEMBER(Descriptor, channel, T_LONGLONG),
    MEMBER(Descriptor, opened, T_LONGLONG),
    MEMBER(Descriptor, users, T_LONGLONG),
    MEMBER(Descriptor, bytes_read, T_LONGLONG),
    MEMBER(Descriptor, bytes_written, T_LONGLONG),
    MEMBER(Descriptor, has_ended, T_BOOL),
    {0},
};

PyTypeObject ug_descriptor_type = TYPE(Descriptor, .tp_init = (initproc)set_up, .tp_members = members);

static bool begin_file_event(File *file, long long time, const char *name, const char *operation)
{
    Emitter *source = (Emitter *)file->source;
    Lines *lines = (Lines *)source->lines;
    int permissions = 0; /* AppScope's number has the digits of the octal one */
    for (int shift = 9; shift >= 0; shift -= 3)
        permissions = 10 * permissions + (file->facts.mode >> shift & 7);
    return ug_begin_event(source, time, file->channel, "fs", name) && PUT(lines, "\"file\":") &&
           ug_put_piece(lines, file->path) && PUT_MEMBER(lines, "file_perms", permissions) &&
           PUT_MEMBER(lines, "file_owner", file->facts.owner) &&
           PUT_MEMBER(lines, "file_group", file->facts.group) && ug_put_piece(lines, source->ids) &&
           PUT(lines, ",\"op\":\"") && ug_put(lines, operation, strlen(operation)) && PUT(lines, "\"");
}

static int open_file(File *file, PyObject *parameters, PyObject *Py_UNUSED(keywords))
{
    Emitter *source;
    PyObject *path;
    long long time;
    const char *facts, *operation;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(parameters, "O!Ly#Ss", &ug_emitter_type, &source, &time, &facts, &size, &path,
                          &operation))
        return -1;
    begin(file, &source->base, time);
    file->path = Py_NewRef(path);
    memcpy(&file->facts, facts, Py_MIN((size_t)size, sizeof file->facts));
    source->files_opened++;
    return begin_file_event(file, time, "fs.open", operation) && END_EVENT((Lines *)source->lines) ? 0 : -1;
}

static PyObject *close_file(File *file, PyObject *when)
{
    Emitter *source = (Emitter *)file->source;
    Lines *lines = (Lines *)source->lines;
    long long time = PyLong_AsLongLong(when);
    source->files_closed++;
    source->bytes_read += file->bytes_read;
    source->bytes_written += file->bytes_written;
    return none_if(!PyErr_Occurred() && begin_file_event(file, time, "fs.close", "close") &&
                   PUT_MEMBER(lines, "file_read_bytes", file->bytes_read) &&
                   PUT_MEMBER(lines, "file_read_ops", file->reads) &&
                   PUT_MEMBER(lines, "file_write_bytes", file->bytes_written) &&
                   PUT_MEMBER(lines, "file_write_ops", file->writes) &&
                   PUT_MEMBER(lines, "duration", (time - file->opened) / 1000000) && END_EVENT(lines));
}

static PyMethodDef file_methods[] = {METHOD("close", close_file, METH_O), {0}};

PyTypeObject ug_file_type =
    TYPE(File, .tp_base = &ug_descriptor_type, .tp_init = (initproc)open_file, .tp_methods = file_methods);

static Descriptor *find(PyObject *descriptors, PyObject *number)
{
    PyObject *found = PyDict_GetItem(descriptors, number);
    return found && PyObject_TypeCheck(found, &ug_descriptor_type) ? (Descriptor *)found : NULL;
}

static bool release(PyObject *descriptors, PyObject *number, PyObject *time)
{
    Descriptor *descriptor = find(descriptors, number);
    return !descriptor || ((--descriptor->users ||
                            drop(PyObject_CallMethodOneArg(&descriptor->base, ug_names.close, time))) &&
                           !PyDict_DelItem(descriptors, number));
}

PyObject *ug_release(PyObject *Py_UNUSED(module), PyObject *parameters)
{
    PyObject *descriptors, *number, *time;
    return none_if(PyArg_ParseTuple(parameters, "O!OO", &PyDict_Type, &descriptors, &number, &time) &&
                   release(descriptors, number, time));
}

enum { TIME, KIND, PID, TID, FIRST, SECOND, DATA, MESSAGE_SIZE };

static bool transfer(PyObject *descriptors, PyObject *const *message, bool is_read)
{
    Descriptor *descriptor = find(descriptors, message[FIRST]);
    if (!descriptor)
        return true;
    long long size = PyLong_AsLongLong(message[SECOND]);
    ++*(is_read ? &descriptor->reads : &descriptor->writes);
    *(is_read ? &descriptor->bytes_read : &descriptor->bytes_written) += size;
    descriptor->has_ended |= is_read && !size;
    PyObject *arguments[] = {message[TIME], is_read ? Py_True : Py_False, message[SECOND], message[DATA]};
    return size <= 0 || !descriptor->listen ||
           drop(PyObject_Vectorcall(descriptor->listen, arguments, Py_ARRAY_LENGTH(arguments), NULL));
}

static bool hand_over(PyObject *process, PyObject *handlers, PyObject *const *message)
{
    PyObject *handler = PyDict_GetItem(handlers, message[KIND]);
    if (handler) {
        PyObject *arguments[] = {process,        message[TIME],   message[TID],
                                 message[FIRST], message[SECOND], message[DATA]};
        return drop(PyObject_Vectorcall(handler, arguments, Py_ARRAY_LENGTH(arguments), NULL));
    }
    long kind = PyLong_AsLong(message[KIND]);
    PyObject *descriptors = PyObject_GetAttr(process, ug_names.descriptors);
    bool is_done =
        descriptors && (kind == UG_SCOPE_CLOSED ? release(descriptors, message[FIRST], message[TIME])
                                                : transfer(descriptors, message, kind == UG_SCOPE_READ));
    Py_XDECREF(descriptors);
    return is_done;
}

PyObject *ug_dispatch(PyObject *Py_UNUSED(module), PyObject *parameters)
{
    PyObject *messages, *processes, *handlers, *otherwise;
    bool is_done = PyArg_ParseTuple(parameters, "O!O!O!O", &PyList_Type, &messages, &PyDict_Type, &processes,
                                    &PyDict_Type, &handlers, &otherwise);
    for (Py_ssize_t index = 0; is_done && index < PyList_GET_SIZE(messages); index++) {
        PyObject *tuple = PyList_GET_ITEM(messages, index);
        if (!PyTuple_Check(tuple) || PyTuple_GET_SIZE(tuple) != MESSAGE_SIZE)
            return PyErr_Format(PyExc_TypeError, "%R is no message", tuple);
        PyObject *const *message = &PyTuple_GET_ITEM(tuple, 0);
        PyObject *process = PyDict_GetItem(processes, message[PID]);
        is_done = process && PyLong_AsLong(message[KIND]) >= UG_MESSAGE_FIRST_FREE
                      ? hand_over(process, handlers, message)
                      : drop(PyObject_Vectorcall(otherwise, message, MESSAGE_SIZE, NULL));
    }
    return none_if(is_done);
}
