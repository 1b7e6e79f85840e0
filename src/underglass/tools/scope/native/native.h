/* What the controller does for every transfer, file and request. All that is rare is left to subclasses. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <structmember.h>

#include "scope_layouts.h"

/* Each type starts with its references, so that one set of functions serves the garbage collector. */
#define MOST_OBJECTS 7
#define OBJECTS(...)                                                                                         \
    PyObject base;                                                                                           \
    union {                                                                                                  \
        struct {                                                                                             \
            PyObject __VA_ARGS__;                                                                            \
        };                                                                                                   \
        PyObject *objects[MOST_OBJECTS];                                                                     \
    }

int ug_traverse(PyObject *self, visitproc visit, void *arg);
int ug_clear(PyObject *self);
void ug_deallocate(PyObject *self);

#define TYPE(name, ...)                                                                                      \
    {PyVarObject_HEAD_INIT(NULL, 0).tp_name = "underglass.tools.scope._native." #name,                       \
     .tp_basicsize = sizeof(name),                                                                           \
     .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,                              \
     .tp_new = PyType_GenericNew,                                                                            \
     .tp_traverse = ug_traverse,                                                                             \
     .tp_clear = ug_clear,                                                                                   \
     .tp_dealloc = ug_deallocate,                                                                            \
     __VA_ARGS__}
#define MEMBER(type, name, kind) {#name, kind, offsetof(type, name), 0, NULL}
#define METHOD(name, function, flags) {name, (PyCFunction)(void (*)(void))function, flags, NULL}

static inline PyObject *none_if(bool is_done)
{
    return is_done ? Py_NewRef(Py_None) : NULL;
}

/* Whether a call has succeeded. */
static inline bool drop(PyObject *result)
{
    Py_XDECREF(result);
    return result;
}

#pragma GCC visibility push(hidden)

extern struct ug_names {
    PyObject *descriptors, *feed_data, *get_http_version, *get_method, *get_status_code, *source;
} ug_names;

typedef struct {
    PyObject base;
    char *text;
    size_t size, capacity;
} Lines;

typedef struct {
    OBJECTS(*lines, *start, *middle, *ids, *responses);
    long long files_opened, files_closed, bytes_read, bytes_written; /* the bytes, of files that are closed */
} Emitter;

/* Each of these gives false with an exception set. */
bool ug_grow(Lines *lines, size_t size);
bool ug_put_number(Lines *lines, long long number, int decimals); /* in units of the last decimal */
bool ug_put_piece(Lines *lines, PyObject *piece); /* bytes become a string; a str is JSON already */
bool ug_begin_event(Emitter *source, long long time, long long channel, const char *type, const char *name);

static inline bool ug_put(Lines *lines, const char *text, size_t size)
{
    if (lines->size + size >= lines->capacity && !ug_grow(lines, size))
        return false;
    memcpy(lines->text + lines->size, text, size);
    lines->size += size;
    return true;
}

#define PUT(lines, literal) ug_put(lines, literal, sizeof literal - 1)
#define PUT_MEMBER(lines, name, number) (PUT(lines, ",\"" name "\":") && ug_put_number(lines, number, 0))
#define END_EVENT(lines) PUT(lines, "}}}\n")

typedef struct {
    OBJECTS(*source, *members);
    long long channel;
    char has_http, is_detailed;
    char is_blind; /* zeros are passing, in place of bytes that were not seen */
} Connection;

typedef struct {
    OBJECTS(*link, *sink);
    char pads;
} Tap;

/* With no data, `size` bytes have passed unseen. */
bool ug_feed(Tap *tap, long long time, bool is_read, long long size, const char *data);

typedef struct {
    OBJECTS(*source, *tap, *path);
    long long channel, opened, users, reads, bytes_read, writes, bytes_written;
    char has_ended;
    struct ug_file_facts facts;
} Descriptor, File;

PyObject *ug_open_file(Emitter *source, long long time, const void *facts, PyObject *path,
                       const char *operation);
bool ug_close(Descriptor *descriptor, long long time);

typedef struct {
    OBJECTS(*link, *method, *members, *reason, *headers, *bodies);
    long long started, ended, status, request_size, response_size;
    char is_server;
} Exchange;

Exchange *ug_new_exchange(PyObject *link, bool is_server);
bool ug_request(Exchange *exchange, long long time, PyObject *method, PyObject *target, PyObject *flavor,
                PyObject *scheme, PyObject *headers);
bool ug_add_body(Exchange *exchange, bool is_response, PyObject *data);
bool ug_respond(Exchange *exchange);

PyObject *ug_dispatch(PyObject *module, PyObject *parameters);
PyObject *ug_release(PyObject *module, PyObject *parameters);

extern PyTypeObject ug_lines_type, ug_emitter_type, ug_descriptor_type, ug_file_type, ug_connection_type,
    ug_exchange_type, ug_side_type, ug_pipeline_type, ug_tap_type;

#pragma GCC visibility pop
