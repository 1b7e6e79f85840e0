/* The reader as a Python class, for one thread at a time. See _reader.pyi. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <time.h>

#include "reader.h"
#include "x86.h"

/* A system call's values are captured from outside, through /proc/PID/mem. */
static _Thread_local int target_memory;

static inline size_t ug_read_some(void *to, uint64_t from, size_t size)
{
    ssize_t count = pread(target_memory, to, size, from);
    return count < 0 ? 0 : count;
}

#include "capture.h"

#define RING_OFFSET (UG_PAGE_SIZE + UG_THREAD_SCRATCH_SIZE)

typedef struct {
    PyObject base;
    struct reader reader;
} Reader;

/* The best of a few tries, since the thread may be preempted between the two readings. */
static uint64_t read_clock(clockid_t which, uint64_t *ticks)
{
    uint64_t nanoseconds = 0, narrowest = UINT64_MAX;
    for (int attempt = 0; attempt < 3; attempt++) {
        struct timespec now;
        uint64_t before = ug_ticks();
        clock_gettime(which, &now);
        uint64_t width = ug_ticks() - before;
        if (width < narrowest) {
            narrowest = width;
            *ticks = before + width / 2;
            nanoseconds = now.tv_sec * 1000000000ull + now.tv_nsec;
        }
    }
    return nanoseconds;
}

static void calibrate(struct clock *clock)
{
    uint64_t ticks = 0, nanoseconds = read_clock(CLOCK_MONOTONIC, &ticks);
    clock->nanoseconds_per_tick =
        (double)(nanoseconds - clock->first_nanoseconds) / (ticks - clock->first_ticks);
    clock->epoch_nanoseconds = read_clock(CLOCK_REALTIME, &clock->ticks);
}

/* With or without the GIL. */
void ug_describe_frame(void *describer, uint64_t layout, uint64_t word, struct ug_text *lines)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *text =
        PyObject_CallFunction(describer, "KK", (unsigned long long)layout, (unsigned long long)word);
    if (text && PyBytes_Check(text))
        ug_text_bytes(lines, PyBytes_AS_STRING(text), PyBytes_GET_SIZE(text));
    if (!text)
        PyErr_WriteUnraisable(describer);
    if (!lines->size || lines->data[lines->size - 1] != '\n')
        ug_text_string(lines, "null\n");
    Py_XDECREF(text);
    PyGILState_Release(state);
}

static int Reader_init(Reader *self, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    struct format *format = &self->reader.format;
    self->reader.clock.first_nanoseconds = read_clock(CLOCK_MONOTONIC, &self->reader.clock.first_ticks);
    tzset();
    int parsed =
        PyArg_ParseTuple(arguments, "iippiippiO", &format->output, &format->stamp, &format->durations,
                         &format->addresses, &format->indent, &format->column, &format->all_ids,
                         &format->bare_ids, &format->stack_depth, &self->reader.describer);
    Py_XINCREF(self->reader.describer);
    return parsed ? 0 : -1;
}

static void Reader_dealloc(Reader *self)
{
    struct reader *reader = &self->reader;
    reader->format.output = OUTPUT_COUNTS; /* write nothing more */
    reader->open_call = NULL;
    ug_end_all_threads(reader);
    for (size_t index = 0; index < reader->frame_capacity; index++)
        free(reader->frames[index].lines.data);
    free(reader->frames);
    Py_XDECREF(reader->describer);
    for (struct call *call; (call = reader->spare_calls); free(call))
        reader->spare_calls = call->tail_caller;
    for (size_t index = 0; index < reader->callee_count; index++) {
        free(reader->callees[index].opening.data);
        free(reader->callees[index].resuming.data);
        free(reader->callees[index].program);
    }
    free(reader->callees);
    free(reader->text.data);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *Reader_define(Reader *self, PyObject *arguments)
{
    struct reader *reader = &self->reader;
    const char *opening, *resuming, *program;
    Py_ssize_t opening_size, resuming_size, program_size;
    if (!PyArg_ParseTuple(arguments, "y#y#y#", &opening, &opening_size, &resuming, &resuming_size, &program,
                          &program_size))
        return NULL;
    reader->callees = ug_resize(reader->callees, reader->callee_count + 1, sizeof *reader->callees);
    struct callee *callee = &reader->callees[reader->callee_count++];
    *callee = (struct callee){.program = memcpy(ug_resize(NULL, 1, program_size), program, program_size)};
    ug_text_bytes(&callee->opening, opening, opening_size);
    ug_text_bytes(&callee->resuming, resuming, resuming_size);
    Py_RETURN_NONE;
}

/* An open line is kept back while more may follow at once, so that the target's own output seldom splits it.
 */
static PyObject *hand_on(struct reader *reader, bool whole)
{
    struct ug_text *text = &reader->text;
    size_t size = whole || !reader->open_call ? text->size
                  : reader->line_start > 0    ? (size_t)reader->line_start
                                              : 0;
    PyObject *bytes = PyBytes_FromStringAndSize(text->data, size);
    if (size)
        memmove(text->data, text->data + size, text->size -= size);
    reader->line_start -= size;
    return bytes;
}

static PyObject *Reader_read(Reader *self, PyObject *arguments)
{
    PyObject *rings;
    const char *notes;
    Py_ssize_t notes_size;
    unsigned long long until;
    if (!PyArg_ParseTuple(arguments, "O!y#K", &PyTuple_Type, &rings, &notes, &notes_size, &until))
        return NULL;
    size_t count = PyTuple_GET_SIZE(rings);
    struct source *sources = ug_resize(NULL, count + 1, sizeof *sources);
    for (size_t index = 0; index < count; index++) {
        if (!PyMemoryView_Check(PyTuple_GET_ITEM(rings, index))) {
            free(sources);
            return PyErr_Format(PyExc_TypeError, "a ring must be a memoryview");
        }
        const Py_buffer *view = PyMemoryView_GET_BUFFER(PyTuple_GET_ITEM(rings, index));
        const uint8_t *records = (const uint8_t *)view->buf + RING_OFFSET;
        sources[index] = (struct source){view->buf, records, .size = (view->len - RING_OFFSET) / 3 * 2};
    }
    sources[count] = (struct source){NULL, (const uint8_t *)notes, .size = 1ull << 63, .end = notes_size};

    PyThreadState *state = PyEval_SaveThread();
    calibrate(&self->reader.clock);
    unsigned long long taken = ug_merge(&self->reader, sources, count + 1, until);
    PyEval_RestoreThread(state);
    free(sources);
    return Py_BuildValue("KN", taken, hand_on(&self->reader, !taken));
}

static PyObject *Reader_finish(Reader *self, PyObject *Py_UNUSED(arguments))
{
    ug_close_line(&self->reader, false);
    ug_end_all_threads(&self->reader);
    return Py_BuildValue("KN", (unsigned long long)self->reader.damaged, hand_on(&self->reader, true));
}

static PyObject *Reader_total(Reader *self, PyObject *argument)
{
    size_t id = PyLong_AsSize_t(argument);
    if (id >= self->reader.callee_count)
        return PyErr_Format(PyExc_IndexError, "no such callee");
    const struct callee *callee = &self->reader.callees[id];
    double seconds = callee->ticks * self->reader.clock.nanoseconds_per_tick / 1e9;
    return Py_BuildValue("Kd", (unsigned long long)callee->calls, seconds);
}

static PyObject *ticks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    return PyLong_FromUnsignedLongLong(ug_ticks());
}

static PyObject *capture(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const struct ug_program *program;
    Py_ssize_t program_size;
    struct ug_values values = {0};
    unsigned long long words[6];
    PyObject *result;
    if (!PyArg_ParseTuple(arguments, "y#i(KKKKKK)O", &program, &program_size, &target_memory, &words[0],
                          &words[1], &words[2], &words[3], &words[4], &words[5], &result))
        return NULL;
    memcpy(values.integer, words, sizeof words);
    bool entering = result == Py_None;
    values.result[0] = entering ? 0 : PyLong_AsUnsignedLongLongMask(result);
    uint8_t *out = ug_resize(NULL, 1, entering ? program->entry_size : program->return_size);
    size_t size = (entering ? ug_capture_entry : ug_capture_return)(program, &values, out);
    PyObject *bytes = PyErr_Occurred() ? NULL : PyBytes_FromStringAndSize((char *)out, size);
    free(out);
    return bytes;
}

static PyMethodDef reader_methods[] = {
    {"define", (PyCFunction)Reader_define, METH_VARARGS, NULL},
    {"read", (PyCFunction)Reader_read, METH_VARARGS, NULL},
    {"finish", (PyCFunction)Reader_finish, METH_NOARGS, NULL},
    {"total", (PyCFunction)Reader_total, METH_O, NULL},
    {0},
};

static PyTypeObject reader_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "underglass.analysis.calls._reader.Reader",
    .tp_basicsize = sizeof(Reader),
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)Reader_init,
    .tp_dealloc = (destructor)Reader_dealloc,
    .tp_methods = reader_methods,
};

static PyMethodDef methods[] = {
    {"ticks", ticks, METH_NOARGS, NULL},
    {"capture", capture, METH_VARARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_reader", .m_methods = methods};

PyMODINIT_FUNC PyInit__reader(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &reader_type) < 0)
        Py_CLEAR(module);
    return module;
}
