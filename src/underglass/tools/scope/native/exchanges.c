/* The events of a request and its response, whichever version of HTTP has carried them. */
#include "native.h"

static int set_up_connection(Connection *link, PyObject *parameters, PyObject *Py_UNUSED(keywords))
{
    PyObject *source, *members;
    int is_detailed;
    if (!PyArg_ParseTuple(parameters, "O!LUp", &ug_emitter_type, &source, &link->channel, &members,
                          &is_detailed))
        return -1;
    link->source = Py_NewRef(source);
    link->members = Py_NewRef(members);
    link->is_detailed = is_detailed;
    return 0;
}

static PyMemberDef connection_members[] = {MEMBER(Connection, has_http, T_BOOL), {0}};

PyTypeObject ug_connection_type =
    TYPE(Connection, .tp_init = (initproc)set_up_connection, .tp_members = connection_members);

Exchange *ug_new_exchange(PyObject *link, bool is_server)
{
    Exchange *exchange = (Exchange *)PyType_GenericAlloc(&ug_exchange_type, 0);
    if (exchange) {
        exchange->link = Py_NewRef(link);
        exchange->is_server = is_server;
    }
    return exchange;
}

static bool put_result(Lines *lines, PyObject *piece)
{
    bool is_done = piece && ug_put_piece(lines, piece);
    Py_XDECREF(piece);
    return is_done;
}

static bool is_named(PyObject *name, const char *wanted)
{
    return (size_t)PyBytes_GET_SIZE(name) == strlen(wanted) && !PyOS_stricmp(PyBytes_AS_STRING(name), wanted);
}

/* `headers` is a list of pairs of bytes. */
static bool put_header(Lines *lines, PyObject *headers, const char *member, const char *name,
                       const char *alias)
{
    for (Py_ssize_t index = 0; index < PyList_GET_SIZE(headers); index++) {
        PyObject *const *pair = &PyTuple_GET_ITEM(PyList_GET_ITEM(headers, index), 0);
        if (is_named(pair[0], name) || (alias && is_named(pair[0], alias)))
            return ug_put(lines, member, strlen(member)) && ug_put_piece(lines, pair[1]);
    }
    return true;
}

static bool put_target(Lines *lines, PyObject *link, PyObject *target)
{
    if (memchr(PyBytes_AS_STRING(target), '@', PyBytes_GET_SIZE(target)))
        return put_result(lines, PyObject_CallMethod(link, "shown_target", "O", target));
    return ug_put_piece(lines, target);
}

bool ug_request(Exchange *exchange, long long time, PyObject *method, PyObject *target, PyObject *flavor,
                PyObject *scheme, PyObject *headers)
{
    Connection *link = (Connection *)exchange->link;
    Emitter *source = (Emitter *)link->source;
    Lines *lines = (Lines *)source->lines;
    if (!link->has_http && !drop(PyObject_CallMethod(&link->base, "found_http", "L", time)))
        return false;
    link->has_http = true;
    exchange->started = time;
    Py_XSETREF(exchange->method, Py_NewRef(method));
    if (!ug_begin_event(source, time, link->channel, "http", "http.req"))
        return false;
    size_t start = lines->size;
    if (!(PUT(lines, "\"http_method\":") && ug_put_piece(lines, method) && PUT(lines, ",\"http_target\":") &&
          put_target(lines, &link->base, target) && PUT(lines, ",\"http_flavor\":\"") &&
          ug_put_piece(lines, flavor) && PUT(lines, "\",\"http_scheme\":\"") && ug_put_piece(lines, scheme) &&
          PUT(lines, "\"") && put_header(lines, headers, ",\"http_host\":", "host", ":authority") &&
          put_header(lines, headers, ",\"http_user_agent\":", "user-agent", NULL) && PUT(lines, ",") &&
          ug_put_piece(lines, link->members)))
        return false;
    Py_XSETREF(exchange->members, PyBytes_FromStringAndSize(lines->text + start, lines->size - start));
    return exchange->members &&
           (!link->is_detailed ||
            put_result(lines, PyObject_CallMethod(&link->base, "details", "O", headers))) &&
           END_EVENT(lines);
}

bool ug_add_body(Exchange *exchange, bool is_response, PyObject *data)
{
    *(is_response ? &exchange->response_size : &exchange->request_size) += PyBytes_GET_SIZE(data);
    const Connection *link = (Connection *)exchange->link;
    return !link->is_detailed || link->is_blind ||
           drop(PyObject_CallMethod(exchange->link, "keep_body", "OiO", exchange, is_response, data));
}

static bool count(Emitter *source, const Exchange *exchange, long long duration)
{
    const long long figures[] = {1, duration, exchange->request_size, exchange->response_size};
    PyObject *key = PyLong_FromLongLong(2 * exchange->status + exchange->is_server);
    PyObject *sums = key ? PyDict_GetItem(source->responses, key) : NULL;
    bool is_done = sums;
    if (sums) {
        for (size_t index = 0; index < Py_ARRAY_LENGTH(figures); index++)
            ((long long *)PyByteArray_AS_STRING(sums))[index] += figures[index];
    } else if (key && (sums = PyByteArray_FromStringAndSize((const char *)figures, sizeof figures))) {
        is_done = !PyDict_SetItem(source->responses, key, sums);
        Py_DECREF(sums);
    }
    Py_XDECREF(key);
    return is_done;
}

bool ug_respond(Exchange *exchange)
{
    Connection *link = (Connection *)exchange->link;
    Emitter *source = (Emitter *)link->source;
    Lines *lines = (Lines *)source->lines;
    long long duration = Py_MAX(exchange->ended - exchange->started, 0);
    return count(source, exchange, duration) &&
           ug_begin_event(source, exchange->ended, link->channel, "http", "http.resp") &&
           ug_put(lines, PyBytes_AS_STRING(exchange->members), PyBytes_GET_SIZE(exchange->members)) &&
           PUT_MEMBER(lines, "http_status_code", exchange->status) && PUT(lines, ",\"http_status_text\":") &&
           (exchange->reason ? ug_put_piece(lines, exchange->reason) : PUT(lines, "\"\"")) &&
           (exchange->is_server ? PUT(lines, ",\"http_server_duration\":")
                                : PUT(lines, ",\"http_client_duration\":")) &&
           ug_put_number(lines, duration / 1000, 3) &&
           PUT_MEMBER(lines, "http_request_content_length", exchange->request_size) &&
           PUT_MEMBER(lines, "http_response_content_length", exchange->response_size) &&
           (!link->is_detailed ||
            put_result(lines, PyObject_CallMethod(&link->base, "response_details", "O", exchange))) &&
           END_EVENT(lines);
}

static int set_up(Exchange *exchange, PyObject *parameters, PyObject *Py_UNUSED(keywords))
{
    PyObject *link;
    if (!PyArg_ParseTuple(parameters, "O!b", &ug_connection_type, &link, &exchange->is_server))
        return -1;
    exchange->link = Py_NewRef(link);
    return 0;
}

static PyObject *request(Exchange *exchange, PyObject *parameters)
{
    long long time;
    PyObject *method, *target, *flavor, *scheme, *headers;
    return none_if(PyArg_ParseTuple(parameters, "LSSUUO!", &time, &method, &target, &flavor, &scheme,
                                    &PyList_Type, &headers) &&
                   ug_request(exchange, time, method, target, flavor, scheme, headers));
}

static PyObject *add_body(Exchange *exchange, PyObject *parameters)
{
    int is_response;
    PyObject *data;
    return none_if(PyArg_ParseTuple(parameters, "pS", &is_response, &data) &&
                   ug_add_body(exchange, is_response, data));
}

static PyObject *respond(Exchange *exchange, PyObject *Py_UNUSED(nothing))
{
    return exchange->members ? none_if(ug_respond(exchange))
                             : PyErr_Format(PyExc_ValueError, "there was no request");
}

static PyMemberDef members[] = {
    MEMBER(Exchange, reason, T_OBJECT),
    MEMBER(Exchange, method, T_OBJECT),
    MEMBER(Exchange, headers, T_OBJECT),
    MEMBER(Exchange, bodies, T_OBJECT),
    MEMBER(Exchange, status, T_LONGLONG),
    MEMBER(Exchange, ended, T_LONGLONG),
    {0},
};
static PyMethodDef methods[] = {
    METHOD("request", request, METH_VARARGS),
    METHOD("add_body", add_body, METH_VARARGS),
    METHOD("respond", respond, METH_NOARGS),
    {0},
};

PyTypeObject ug_exchange_type =
    TYPE(Exchange, .tp_init = (initproc)set_up, .tp_members = members, .tp_methods = methods);
