/* Pairs the requests and responses that httptools finds. A parser calls its Side's methods by their names. */
#include "native.h"

#define SWITCHING_PROTOCOLS 101
#define MOST_OPEN 4096         /* requests that wait for a response */
#define LARGEST_HEAD (1 << 20) /* bytes */

typedef struct {
    OBJECTS(*link, *scheme, *requests, *responses, *waiting);
    long long time;
    char is_server, may_be_bodiless;
} Pipeline;

/* `words` is the target or the reason so far. `exchange` is the one whose body is passing.
 * `last_headers` and `last_exchange` are those of the latest head. */
typedef struct {
    OBJECTS(*pipeline, *parser, *words, *headers, *exchange, *last_headers, *last_exchange);
    long long head_size;
    char is_response;
} Side;

static Exchange *oldest(Pipeline *pipeline)
{
    return PyList_GET_SIZE(pipeline->waiting) ? (Exchange *)PyList_GET_ITEM(pipeline->waiting, 0) : NULL;
}

static bool drop_oldest(Pipeline *pipeline)
{
    return !PyList_SetSlice(pipeline->waiting, 0, 1, NULL);
}

/* The reference is borrowed. */
static Exchange *add_exchange(Pipeline *pipeline)
{
    if (PyList_GET_SIZE(pipeline->waiting) == MOST_OPEN && !drop_oldest(pipeline))
        return NULL;
    Exchange *exchange = ug_new_exchange(pipeline->link, pipeline->is_server);
    bool is_done = exchange && !PyList_Append(pipeline->waiting, &exchange->base);
    Py_XDECREF(exchange);
    return is_done ? exchange : NULL;
}

static PyObject *on_words(Side *side, PyObject *part)
{
    if (side->words)
        PyBytes_Concat(&side->words, part);
    else
        side->words = Py_NewRef(part);
    return none_if(side->words);
}

static PyObject *on_header(Side *side, PyObject *const *pair, Py_ssize_t count)
{
    if (count != 2 || side->exchange) /* then it is a trailer */
        Py_RETURN_NONE;
    PyObject *header = PyTuple_Pack(2, pair[0], pair[1]);
    bool is_done = header && !PyList_Append(side->headers, header);
    Py_XDECREF(header);
    return none_if(is_done);
}

/* A parser that finds None here passes over the headers, which is far quicker. */
static PyObject *header_taker(Side *side, void *Py_UNUSED(closure))
{
    static PyMethodDef method = METHOD("on_header", on_header, METH_FASTCALL);
    bool is_wanted = !side->is_response || ((Connection *)((Pipeline *)side->pipeline)->link)->is_detailed;
    return is_wanted ? PyCFunction_New(&method, &side->base) : Py_NewRef(Py_None);
}

/* One thread may have read the response before another has told of writing the request. */
static bool begin_request(Side *side, Pipeline *pipeline)
{
    Exchange *exchange = oldest(pipeline);
    if (!(exchange && !exchange->method) && !(exchange = add_exchange(pipeline)))
        return false;
    Py_XSETREF(side->exchange, Py_NewRef(exchange));
    PyObject *method = PyObject_CallMethodNoArgs(side->parser, ug_names.get_method);
    PyObject *flavor = method ? PyObject_CallMethodNoArgs(side->parser, ug_names.get_http_version) : NULL;
    bool is_done =
        flavor && (side->words || (side->words = PyBytes_FromString(""))) &&
        ug_request(exchange, pipeline->time, method, side->words, flavor, pipeline->scheme, side->headers);
    const char *name = is_done ? PyBytes_AS_STRING(method) : "";
    pipeline->may_be_bodiless |= !strcmp(name, "HEAD") || !strcmp(name, "CONNECT");
    Py_XDECREF(method);
    Py_XDECREF(flavor);
    return is_done;
}

static bool begin_response(Side *side, Pipeline *pipeline)
{
    PyObject *code = PyObject_CallMethodNoArgs(side->parser, ug_names.get_status_code);
    long status = code ? PyLong_AsLong(code) : 0;
    if (!drop(code) || (status < 200 && status != SWITCHING_PROTOCOLS))
        return code;
    Exchange *exchange = oldest(pipeline) ? oldest(pipeline) : add_exchange(pipeline);
    if (!exchange)
        return false;
    Py_XSETREF(side->exchange, Py_NewRef(exchange));
    exchange->status = status;
    Py_XSETREF(exchange->reason, Py_XNewRef(side->words));
    Py_XSETREF(exchange->headers, Py_NewRef(side->headers));
    return true;
}

static PyObject *on_headers_complete(Side *side, PyObject *Py_UNUSED(nothing))
{
    /* A body is passing already where Http1 has made up a head for it. */
    if (!side->exchange &&
        !(side->is_response ? begin_response : begin_request)(side, (Pipeline *)side->pipeline))
        return NULL;
    side->head_size = 0;
    Py_CLEAR(side->words);
    Py_XSETREF(side->last_exchange, Py_XNewRef(side->exchange));
    Py_XSETREF(side->last_headers, side->headers);
    side->headers = PyList_New(0);
    return none_if(side->headers);
}

static PyObject *on_body(Side *side, PyObject *data)
{
    side->head_size = 0;
    return none_if(!side->exchange || ug_add_body((Exchange *)side->exchange, side->is_response, data));
}

static PyObject *on_message_complete(Side *side, PyObject *Py_UNUSED(nothing))
{
    Pipeline *pipeline = (Pipeline *)side->pipeline;
    Exchange *exchange = (Exchange *)side->exchange;
    bool is_done = true;
    if (exchange && side->is_response)
        exchange->ended = pipeline->time;
    /* A server that responds with no request has had one that made no sense, and will never be seen. */
    if (exchange && exchange == oldest(pipeline) && exchange->ended &&
        (exchange->method || pipeline->is_server))
        is_done = (!exchange->method || ug_respond(exchange)) && drop_oldest(pipeline);
    Py_CLEAR(side->exchange);
    return none_if(is_done);
}

static PyMemberDef side_members[] = {
    MEMBER(Side, parser, T_OBJECT_EX),
    MEMBER(Side, exchange, T_OBJECT),
    MEMBER(Side, last_headers, T_OBJECT_EX),
    MEMBER(Side, last_exchange, T_OBJECT_EX),
    {0},
};
static PyGetSetDef side_getters[] = {{"on_header", (getter)header_taker, NULL, NULL, NULL}, {0}};
static PyMethodDef side_methods[] = {
    METHOD("on_url", on_words, METH_O),
    METHOD("on_status", on_words, METH_O),
    METHOD("on_headers_complete", on_headers_complete, METH_NOARGS),
    METHOD("on_body", on_body, METH_O),
    METHOD("on_message_complete", on_message_complete, METH_NOARGS),
    {0},
};

PyTypeObject ug_side_type =
    TYPE(Side, .tp_members = side_members, .tp_getset = side_getters, .tp_methods = side_methods);

static PyObject *new_side(Pipeline *pipeline, bool is_response)
{
    Side *side = (Side *)PyType_GenericAlloc(&ug_side_type, 0);
    if (!side)
        return NULL;
    side->pipeline = Py_NewRef(pipeline);
    side->is_response = is_response;
    if (!(side->headers = PyList_New(0)))
        Py_CLEAR(side);
    return (PyObject *)side;
}

static int set_up(Pipeline *pipeline, PyObject *parameters, PyObject *Py_UNUSED(keywords))
{
    PyObject *link, *scheme;
    if (!PyArg_ParseTuple(parameters, "O!Ub", &ug_connection_type, &link, &scheme, &pipeline->is_server))
        return -1;
    pipeline->link = Py_NewRef(link);
    pipeline->scheme = Py_NewRef(scheme);
    bool is_done = (pipeline->waiting = PyList_New(0)) && (pipeline->requests = new_side(pipeline, false)) &&
                   (pipeline->responses = new_side(pipeline, true));
    return is_done ? 0 : -1;
}

static PyObject *feed(Pipeline *pipeline, PyObject *const *arguments, Py_ssize_t count)
{
    enum { TIME, IS_READ, DATA, COUNT };
    if (count != COUNT || !PyBytes_Check(arguments[DATA]))
        return PyErr_Format(PyExc_TypeError, "feed takes a time, a direction and bytes");
    bool is_response = (arguments[IS_READ] == Py_True) != pipeline->is_server;
    Side *side = (Side *)(is_response ? pipeline->responses : pipeline->requests);
    pipeline->time = PyLong_AsLongLong(arguments[TIME]);
    side->head_size += PyBytes_GET_SIZE(arguments[DATA]);
    if (!drop(is_response && pipeline->may_be_bodiless
                  ? PyObject_CallMethod(&pipeline->base, "feed_by_heads", "O", arguments[DATA])
                  : PyObject_CallMethodOneArg(side->parser, ug_names.feed_data, arguments[DATA])))
        return NULL;
    return side->head_size <= LARGEST_HEAD ? Py_NewRef(Py_None)
                                           : PyErr_Format(PyExc_OverflowError, "a head does not end");
}

static PyMemberDef members[] = {
    MEMBER(Pipeline, requests, T_OBJECT_EX),
    MEMBER(Pipeline, responses, T_OBJECT_EX),
    MEMBER(Pipeline, time, T_LONGLONG),
    {0},
};
static PyMethodDef methods[] = {METHOD("feed", feed, METH_FASTCALL), {0}};

PyTypeObject ug_pipeline_type =
    TYPE(Pipeline, .tp_init = (initproc)set_up, .tp_members = members, .tp_methods = methods);
