#include "native.h"

typedef struct {
    OBJECTS(*first);
} Any;

struct ug_names ug_names;

int ug_traverse(PyObject *self, visitproc visit, void *arg)
{
    for (int index = 0; index < MOST_OBJECTS; index++)
        Py_VISIT(((Any *)self)->objects[index]);
    return 0;
}

int ug_clear(PyObject *self)
{
    for (int index = 0; index < MOST_OBJECTS; index++)
        Py_CLEAR(((Any *)self)->objects[index]);
    return 0;
}

void ug_deallocate(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    ug_clear(self);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    METHOD("dispatch", ug_dispatch, METH_VARARGS),
    METHOD("release", ug_release, METH_VARARGS),
    {0},
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = methods};

#define INTERN(name) (ug_names.name = PyUnicode_InternFromString(#name))

PyMODINIT_FUNC PyInit__native(void)
{
    PyTypeObject *types[] = {&ug_lines_type, &ug_emitter_type,    &ug_descriptor_type,
                             &ug_file_type,  &ug_connection_type, &ug_exchange_type,
                             &ug_side_type,  &ug_pipeline_type,   &ug_tap_type};
    bool has_names = INTERN(descriptors) && INTERN(feed_data) && INTERN(get_http_version) &&
                     INTERN(get_method) && INTERN(get_status_code) && INTERN(source);
    PyObject *module = has_names ? PyModule_Create(&definition) : NULL;
    for (size_t index = 0; module && index < Py_ARRAY_LENGTH(types); index++)
        if (PyModule_AddType(module, types[index]) < 0)
            Py_CLEAR(module);
    return module;
}
