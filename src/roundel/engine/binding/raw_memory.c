/* Arrays and buffers over raw memory. */
#include "dlpack.h"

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
    LOCK_BINDING;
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
    LOCK_BINDING;
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_Check(object) || !PyArray_ISNUMBER(array) || !PyArray_ISNOTSWAPPED(array) ||
        !PyArray_ISONESEGMENT(array))
        Py_RETURN_NONE;
    return bytes_at(PyArray_DATA(array), PyArray_NBYTES(array), PyArray_ISWRITEABLE(array), object);
}

static PyObject *view_of_buffer(PyObject *Py_UNUSED(module), PyObject *object)
{
    LOCK_BINDING;
    if (!PyMemoryView_Check(object) || !PyBuffer_IsContiguous(PyMemoryView_GET_BUFFER(object), 'A'))
        Py_RETURN_NONE;
    const Py_buffer *buffer = PyMemoryView_GET_BUFFER(object);
    return bytes_at(buffer->buf, buffer->len, !buffer->readonly, object);
}

static PyObject *address_of(PyObject *Py_UNUSED(module), PyObject *array)
{
    LOCK_BINDING;
    if (!PyArray_Check(array))
        return PyErr_BadArgument(), NULL;
    return PyLong_FromVoidPtr(PyArray_DATA((PyArrayObject *)array));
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
    {"address", T_PYSSIZET, offsetof(Exporter, address), READONLY, NULL},
    {"nbytes", T_PYSSIZET, offsetof(Exporter, bytes), READONLY, NULL},
    {"readonly", T_BOOL, offsetof(Exporter, readonly), READONLY, NULL},
    {0},
};

PyTypeObject ExporterType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.Exporter",
    .tp_basicsize = sizeof(Exporter),
    .tp_flags = Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = (getbufferproc)exporter_get},
    .tp_members = exporter_members,
};

static PyObject *point_at(PyObject *Py_UNUSED(module), PyObject *args)
{
    LOCK_BINDING;
    Exporter *self;
    Py_ssize_t address, bytes;
    int readonly;
    if (!PyArg_ParseTuple(args, "O!nnp", &ExporterType, &self, &address, &bytes, &readonly))
        return NULL;
    *self = (Exporter){self->ob_base, address, bytes, (char)readonly};
    Py_RETURN_NONE;
}

/* Sets a word of an int64 array if it holds what is expected, and gives what it held. It is
 * sequentially consistent, and pairs with the same call in the other ranks that map the array. */
static PyObject *exchange_word(PyObject *Py_UNUSED(module), PyObject *args)
{
    LOCK_BINDING;
    PyArrayObject *array;
    Py_ssize_t index;
    long long expected, wanted;
    if (!PyArg_ParseTuple(args, "O!nLL", &PyArray_Type, &array, &index, &expected, &wanted))
        return NULL;
    if (!PyArray_ISCARRAY(array) || PyArray_TYPE(array) != NPY_INT64 || index < 0 ||
        index >= PyArray_SIZE(array))
        return PyErr_BadArgument(), NULL;
    rd_fence(); /* also for the plain loads and stores around it */
    atomic_compare_exchange_strong((_Atomic long long *)PyArray_DATA(array) + index, &expected,
                                   wanted);
    return PyLong_FromLongLong(expected);
}

PyMethodDef raw_memory_functions[] = {
    {"exchange_word", exchange_word, METH_VARARGS, NULL},
    {"point_at", point_at, METH_VARARGS, NULL},
    {"view", view, METH_VARARGS, NULL},
    {"view_of_numbers", view_of_numbers, METH_O, NULL},
    {"view_of_buffer", view_of_buffer, METH_O, NULL},
    {"read_dlpack", read_dlpack, METH_O, NULL},
    {"address_of", address_of, METH_O, NULL},
    {0},
};
