/* A value that is a plain array of numbers travels without a pickle, which would take ten times as
 * long as the message. runtime/serialization.py has the format. */
#include "buffer.h"

enum { MOST_AXES = 12 };

typedef struct {
    uint64_t zero, parts; /* none, unlike a frame */
    int32_t type, axes;
    npy_intp shape[MOST_AXES];
} header;

/* A short array isn't aligned in its message, so that the two may share a packet. */
static size_t header_bytes(int axes, size_t data_bytes)
{
    return data_bytes < LARGE_VALUE ? offsetof(header, shape) + (size_t)axes * sizeof(npy_intp)
                                    : (sizeof(header) + 63) / 64 * 64;
}

bool is_bare_array(PyObject *value)
{
    PyArrayObject *array = (PyArrayObject *)value;
    if (!PyArray_CheckExact(value) || !PyArray_ISNUMBER(array) || !PyArray_ISCARRAY(array) ||
        PyArray_NDIM(array) > MOST_AXES)
        return false;
    PyArray_Descr *plain = PyArray_DescrFromType(PyArray_TYPE(array));
    Py_DECREF(plain);
    return PyArray_DESCR(array) == plain; /* any other may have metadata */
}

/* The message as two runs, of which the second stays in the array. */
static PyObject *joined(PyObject *start, PyArrayObject *array)
{
    Layout *layout = layout_new(1, 2);
    if (!layout)
        return NULL;
    layout->core.axes->stride = 0;
    layout->core.runs[0] =
        (rd_run){(intptr_t)PyBytes_AS_STRING(start), (size_t)PyBytes_GET_SIZE(start), 0};
    layout->core.runs[1] =
        (rd_run){(intptr_t)PyArray_DATA(array), (size_t)PyArray_NBYTES(array), 0};
    rd_layout_measure(&layout->core);
    return PyObject_CallFunction((PyObject *)&BufferType, "(OO)iiN", start, array, 0, 1, layout);
}

PyObject *dump_bare_array(PyObject *value)
{
    PyArrayObject *array = (PyArrayObject *)value;
    header head = {.type = PyArray_TYPE(array), .axes = PyArray_NDIM(array)};
    for (int axis = 0; axis < head.axes; axis++)
        head.shape[axis] = PyArray_DIM(array, axis);
    size_t bytes = (size_t)PyArray_NBYTES(array), start = header_bytes(head.axes, bytes);
    size_t inside = bytes < LARGE_VALUE ? bytes : 0;
    PyObject *message = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(start + inside));
    if (!message)
        return NULL;
    memset(PyBytes_AS_STRING(message), 0, start);
    memcpy(PyBytes_AS_STRING(message), &head, rd_min(start, sizeof head));
    if (inside)
        memcpy(PyBytes_AS_STRING(message) + start, PyArray_DATA(array), inside);
    if (inside < bytes)
        Py_SETREF(message, joined(message, array));
    return message;
}

bool holds_bare_array(const char *message, size_t bytes)
{
    static const header blank;
    return bytes >= offsetof(header, shape) && !memcmp(message, &blank, offsetof(header, type));
}

/* The bytes of the array that a header describes; false if it describes none. */
static bool measure(const header *head, PyArray_Descr *dtype, size_t *bytes)
{
    *bytes = (size_t)PyDataType_ELSIZE(dtype);
    for (int axis = 0; axis < head->axes; axis++)
        if (head->shape[axis] < 0 || __builtin_mul_overflow(*bytes, head->shape[axis], bytes))
            return false;
    return true;
}

PyObject *load_bare_array(PyObject *owner, char *message, size_t length)
{
    header head = {0};
    memcpy(&head, message, rd_min(length, sizeof head));
    bool known =
        PyTypeNum_ISNUMBER(head.type) && head.type >= 0 && (unsigned)head.axes <= MOST_AXES;
    PyArray_Descr *dtype = known ? PyArray_DescrFromType(head.type) : NULL;
    size_t bytes;
    if (!dtype || !measure(&head, dtype, &bytes) || bytes > length ||
        length - bytes != header_bytes(head.axes, bytes)) {
        Py_XDECREF(dtype);
        return raise_status(RD_BAD_BLOCKS);
    }
    char *data = message + (length - bytes);
    bool stays = bytes >= LARGE_VALUE;
    PyArrayObject *array = (PyArrayObject *)PyArray_NewFromDescr(
        &PyArray_Type, dtype, head.axes, head.shape, NULL, stays ? data : NULL,
        stays ? NPY_ARRAY_CARRAY : 0, NULL);
    if (array && !stays)
        memcpy(PyArray_DATA(array), data, bytes);
    else if (array && PyArray_SetBaseObject(array, Py_NewRef(owner)) < 0)
        Py_CLEAR(array);
    return (PyObject *)array;
}
