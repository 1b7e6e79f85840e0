/* The reader as a Python type. _native.pyi describes it. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "reader.h"

typedef struct {
    PyObject ob_base;
    struct ug_file file;
    Py_buffer buffers[UG_SECTION_COUNT];
    PyObject *arguments; /* owns the labels and the supplement */
} Reader;

static PyObject *text(struct ug_bytes bytes)
{
    if (!bytes.start)
        Py_RETURN_NONE;
    return PyUnicode_DecodeUTF8((const char *)bytes.start, bytes.size, "surrogateescape");
}

static PyObject *from_number(const void *record)
{
    return PyLong_FromUnsignedLongLong(*(const uint64_t *)record);
}

static PyObject *from_pair(const void *record)
{
    const struct ug_pair *pair = record;
    return Py_BuildValue("kk", pair->key, pair->value);
}

static PyObject *from_header(const void *record)
{
    const struct ug_header *header = record;
    return Py_BuildValue("iiikkk", header->version, header->type, header->offset_size, header->root,
                         header->signature, header->type_offset);
}

static PyObject *from_attribute(const void *record)
{
    const struct ug_attribute *attribute = record;
    if (attribute->type == UG_TEXT)
        return Py_BuildValue("I(IN)", attribute->name, attribute->form, text(attribute->bytes));
    if (attribute->type == UG_BLOCK)
        return Py_BuildValue("I(Iy#)", attribute->name, attribute->form, attribute->bytes.start,
                             (Py_ssize_t)attribute->bytes.size);
    const char *format = attribute->type == UG_SIGNED ? "I(Il)" : "I(Ik)";
    return Py_BuildValue(format, attribute->name, attribute->form, attribute->number);
}

static PyObject *from_path(const void *record)
{
    const struct ug_path *path = record;
    return Py_BuildValue("Nl", text(path->name), path->directory);
}

static PyObject *from_row(const void *record)
{
    const struct ug_row *row = record;
    return Py_BuildValue("kIIiIi", row->address, row->file, row->line, row->column, row->discriminator,
                         row->flags);
}

static PyObject *from_frame(const void *record)
{
    const struct ug_frame *frame = record;
    return Py_BuildValue("kkNIIII", frame->position, frame->offset, text(frame->name), frame->call_file,
                         frame->call_line, frame->call_column, frame->call_discriminator);
}

static PyObject *to_list(const void *records, size_t count, size_t size, PyObject *(*convert)(const void *))
{
    PyObject *list = PyList_New(count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *item = convert((const char *)records + i * size);
        if (item)
            PyList_SET_ITEM(list, i, item);
        else
            Py_CLEAR(list);
    }
    return list;
}

static void raise_fault(const struct ug_file *file, struct ug_fault fault)
{
    if (!fault.section)
        fault = (struct ug_fault){&file->sections[UG_INFO], 0, "reading it takes too much memory"};
    PyObject *module = PyImport_ImportModule("underglass.dwarf.damage");
    if (!module)
        return;
    PyObject *label = PyUnicode_DecodeFSDefault(fault.section->label);
    PyObject *error = PyObject_CallMethod(module, "damaged", "Nks", label, fault.offset, fault.cause);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_DECREF(module);
}

struct method {
    ug_query *query;
    size_t record_size;
    PyObject *(*convert)(const void *); /* NULL for the records as bytes */
    bool is_brief;                      /* shorter than handing the GIL over */
};

static PyObject *call(Reader *self, PyObject *arguments, struct method method)
{
    struct ug_request request;
    const char *packed = NULL;
    Py_ssize_t packed_size = 0;
    if (!PyArg_ParseTuple(arguments, "k|y#", &request.offset, &packed, &packed_size))
        return NULL;
    request.numbers = (const uint64_t *)packed; /* the contents of a bytes object are aligned */
    request.count = packed_size / sizeof *request.numbers;

    struct ug_task task;
    PyThreadState *thread = method.is_brief ? NULL : PyEval_SaveThread();
    bool succeeded = ug_run(&task, &self->file, method.query, &request);
    if (thread)
        PyEval_RestoreThread(thread);

    PyObject *result = NULL;
    if (!succeeded)
        raise_fault(&self->file, task.fault);
    else if (method.convert)
        result = to_list(task.results.items, task.results.count, method.record_size, method.convert);
    else
        result = PyBytes_FromStringAndSize(task.results.items, task.results.count * method.record_size);
    ug_finish(&task);
    return result;
}

#define METHOD(name, record, convert, is_brief)                                                              \
    static PyObject *name(PyObject *self, PyObject *arguments)                                               \
    {                                                                                                        \
        return call((Reader *)self, arguments,                                                               \
                    (struct method){ug_query_##name, sizeof(record), convert, is_brief});                    \
    }

METHOD(header, struct ug_header, from_header, true)
METHOD(entry, struct ug_attribute, from_attribute, true)
METHOD(ranges, struct ug_pair, from_pair, true)
METHOD(addresses, uint64_t, from_number, true)
METHOD(paths, struct ug_path, from_path, true)
METHOD(children, struct ug_pair, from_pair, false)
METHOD(ancestors, struct ug_pair, from_pair, false)
METHOD(functions, uint64_t, from_number, false)
METHOD(names, uint64_t, NULL, false)
METHOD(rows, struct ug_row, from_row, false)
METHOD(rows_at, struct ug_row, from_row, false)
METHOD(frames, struct ug_frame, from_frame, false)

static PyObject *extents(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    const struct ug_file *file = &((Reader *)self)->file;
    return to_list(file->extents, file->unit_count, sizeof *file->extents, from_pair);
}

static bool set_up(Reader *self, PyObject *arguments)
{
    struct ug_file *file = &self->file;
    struct ug_skeleton *skeleton = &file->skeleton;
    PyObject *sections, *supplement;
    int holds_types;
    if (!PyArg_ParseTuple(arguments, "O!Op(kkk)", &PyTuple_Type, &sections, &supplement, &holds_types,
                          &skeleton->low_pc, &skeleton->addr_base, &skeleton->ranges_base))
        return false;
    if (supplement != Py_None && !Py_IS_TYPE(supplement, Py_TYPE(self))) {
        PyErr_SetString(PyExc_TypeError, "the supplement must be a Reader or None");
        return false;
    }
    file->supplement = supplement == Py_None ? NULL : &((Reader *)supplement)->file;
    file->holds_types = holds_types;
    for (int i = 0; i < UG_SECTION_COUNT; i++) {
        struct ug_section *section = &file->sections[i];
        PyObject *pair = PyTuple_GetItem(sections, i);
        if (!pair || !PyArg_ParseTuple(pair, "yy*", &section->label, &self->buffers[i]))
            return false;
        section->size = self->buffers[i].len;
        section->start = section->size ? self->buffers[i].buf : "";
    }
    PyThreadState *thread = PyEval_SaveThread();
    bool opened = ug_open(file);
    PyEval_RestoreThread(thread);
    return opened || PyErr_NoMemory();
}

static PyObject *new_reader(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    Reader *self = (Reader *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->arguments = Py_NewRef(arguments);
    if (!set_up(self, arguments))
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* A call in progress holds a reference, so no thread is still reading. */
static void free_reader(Reader *self)
{
    PyTypeObject *type = Py_TYPE(self);
    ug_close(&self->file);
    for (int i = 0; i < UG_SECTION_COUNT; i++)
        PyBuffer_Release(&self->buffers[i]);
    Py_DECREF(self->arguments);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyObject *hash_name(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int kind;
    const uint8_t *name;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "iy#", &kind, &name, &size))
        return NULL;
    return PyLong_FromUnsignedLongLong(ug_hash_name(kind, (struct ug_bytes){name, size}));
}

static const PyMethodDef METHODS[] = {
    {"extents", extents, METH_NOARGS, NULL},      {"header", header, METH_VARARGS, NULL},
    {"entry", entry, METH_VARARGS, NULL},         {"ranges", ranges, METH_VARARGS, NULL},
    {"addresses", addresses, METH_VARARGS, NULL}, {"paths", paths, METH_VARARGS, NULL},
    {"children", children, METH_VARARGS, NULL},   {"ancestors", ancestors, METH_VARARGS, NULL},
    {"functions", functions, METH_VARARGS, NULL}, {"names", names, METH_VARARGS, NULL},
    {"rows", rows, METH_VARARGS, NULL},           {"rows_at", rows_at, METH_VARARGS, NULL},
    {"frames", frames, METH_VARARGS, NULL},       {0},
};

static int add_types(PyObject *module)
{
    PyType_Slot slots[] = {
        {Py_tp_new, new_reader}, {Py_tp_dealloc, free_reader}, {Py_tp_methods, (void *)METHODS}, {0}};
    PyType_Spec spec = {"underglass.dwarf._native.Reader", sizeof(Reader), 0, Py_TPFLAGS_DEFAULT, slots};
    PyObject *type = PyType_FromSpec(&spec);
    int status = PyModule_AddObjectRef(module, "Reader", type);
    Py_XDECREF(type);
    return status;
}

PyMODINIT_FUNC PyInit__native(void)
{
    static const PyMethodDef functions[] = {{"hash_name", hash_name, METH_VARARGS, NULL}, {0}};
    static const PyModuleDef_Slot slots[] = {{Py_mod_exec, add_types}, {0}};
    static PyModuleDef definition = {
        PyModuleDef_HEAD_INIT,
        .m_name = "underglass.dwarf._native",
        .m_methods = (PyMethodDef *)functions,
        .m_slots = (PyModuleDef_Slot *)slots,
    };
    return PyModuleDef_Init(&definition);
}
