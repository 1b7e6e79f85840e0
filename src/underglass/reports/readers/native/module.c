/* The loops over a profile's lines. _native.pyi describes each function. */
#include "entries.h"

static PyMethodDef methods[] = {
    {"read_body", read_body, METH_VARARGS, NULL},
    {"add_entries", add_entries, METH_VARARGS, NULL},
    {"unpack_entries", unpack_entries, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void)
{
    return PyModuleDef_Init(&module);
}
