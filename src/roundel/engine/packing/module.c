/* Arrays and buffers over raw memory. */
#include "packing.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>
#include <structmember.h>

static PyObject *bytes_at(void *address, npy_intp bytes, bool writable, PyObject *owner)
{
    PyObject *array = PyArray_New(&PyArray_Type, 1, &bytes, NPY_UINT8, NULL, address, 0,
                                  writable ? NPY_ARRAY_WRITEABLE : 0, NULL);
    if (array && address && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)) < 0)
        Py_CLEAR(array);
    return array;
}

static PyObject *view(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_ssize_t address, bytes;
    int writable;
    PyObject *owner;
    if (!PyArg_ParseTuple(args, "nnpO", &address, &bytes, &writable, &owner))
        return NULL;
    if (bytes && !address)
        return PyErr_BadArgument(), NULL;
    return bytes_at((void *)address, bytes, writable, owner);
}

static PyObject *view_of_numbers(PyObject *Py_UNUSED(module), PyObject *object)
{
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_Check(object) || !PyArray_ISNUMBER(array) || !PyArray_ISNOTSWAPPED(array) ||
        !PyArray_ISONESEGMENT(array))
        Py_RETURN_NONE;
    return bytes_at(PyArray_DATA(array), PyArray_NBYTES(array), PyArray_ISWRITEABLE(array), object);
}

static PyObject *view_of_buffer(PyObject *Py_UNUSED(module), PyObject *object)
{
    if (!PyMemoryView_Check(object) || !PyBuffer_IsContiguous(PyMemoryView_GET_BUFFER(object), 'A'))
        Py_RETURN_NONE;
    const Py_buffer *buffer = PyMemoryView_GET_BUFFER(object);
    return bytes_at(buffer->buf, buffer->len, !buffer->readonly, object);
}

/* Before Python 3.12 only C can export a buffer. */
typedef struct {
    PyObject_HEAD
    Py_ssize_t address, bytes;
    char readonly;
} Exporter;

static int exporter_get(Exporter *self, Py_buffer *buffer, int flags)
{
    return PyBuffer_FillInfo(buffer, (PyObject *)self, (void *)self->address, self->bytes,
                             self->readonly, flags);
}

static PyMemberDef exporter_members[] = {
    {"_address", T_PYSSIZET, offsetof(Exporter, address), 0, NULL},
    {"_nbytes", T_PYSSIZET, offsetof(Exporter, bytes), 0, NULL},
    {"_readonly", T_BOOL, offsetof(Exporter, readonly), 0, NULL},
    {0},
};

static PyTypeObject ExporterType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._packing.Exporter",
    .tp_basicsize = sizeof(Exporter),
    .tp_flags = Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = (getbufferproc)exporter_get},
    .tp_members = exporter_members,
};

static PyMethodDef functions[] = {
    {"view", view, METH_VARARGS, NULL},
    {"view_of_numbers", view_of_numbers, METH_O, NULL},
    {"view_of_buffer", view_of_buffer, METH_O, NULL},
    {"read_dlpack", rd_read_dlpack, METH_O, NULL},
    {"move", rd_move, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "roundel.engine._packing",
                                 .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__packing(void)
{
    PyObject *module = PyArray_ImportNumPyAPI() < 0 ? NULL : PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &ExporterType) < 0)
        Py_CLEAR(module);
    return module;
}
