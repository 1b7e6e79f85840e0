/* What is open in a process, and the events of files. */
#include "native.h"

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
    MEMBER(Descriptor, tap, T_OBJECT),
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

PyObject *ug_open_file(Emitter *source, long long time, const void *facts, PyObject *path,
                       const char *operation)
{
    File *file = (File *)PyType_GenericAlloc(&ug_file_type, 0);
    if (!file)
        return NULL;
    begin(file, &source->base, time);
    file->path = Py_NewRef(path);
    memcpy(&file->facts, facts, sizeof file->facts);
    source->files_opened++;
    if (!(begin_file_event(file, time, "fs.open", operation) && END_EVENT((Lines *)source->lines)))
        Py_CLEAR(file);
    return (PyObject *)file;
}

static bool close_file(File *file, long long time)
{
    Emitter *source = (Emitter *)file->source;
    Lines *lines = (Lines *)source->lines;
    source->files_closed++;
    source->bytes_read += file->bytes_read;
    source->bytes_written += file->bytes_written;
    return begin_file_event(file, time, "fs.close", "close") &&
           PUT_MEMBER(lines, "file_read_bytes", file->bytes_read) &&
           PUT_MEMBER(lines, "file_read_ops", file->reads) &&
           PUT_MEMBER(lines, "file_write_bytes", file->bytes_written) &&
           PUT_MEMBER(lines, "file_write_ops", file->writes) &&
           PUT_MEMBER(lines, "duration", (time - file->opened) / 1000000) && END_EVENT(lines);
}

bool ug_close(Descriptor *descriptor, long long time)
{
    return Py_IS_TYPE(&descriptor->base, &ug_file_type)
               ? close_file(descriptor, time)
               : drop(PyObject_CallMethod(&descriptor->base, "close", "L", time));
}

PyTypeObject ug_file_type = TYPE(File, .tp_base = &ug_descriptor_type);
