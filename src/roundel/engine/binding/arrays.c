/* Read NumPy's arrays and numbers, and the plain forms in which Python hands data in. */
#include "buffer.h"

_Static_assert(sizeof(npy_intp) == sizeof(int64_t), "shapes are read as int64_t");

/* The axes of a row, less those that change nothing. The innermost may join the run. */
static int32_t reduce_axes(int axes, const int64_t *shape, const int64_t *strides, rd_axis *kept,
                           size_t *run)
{
    int32_t count = 0;
    for (int axis = 1; axis < axes; axis++) {
        if (shape[axis] == 1)
            continue;
        if (count && kept[count - 1].stride == shape[axis] * strides[axis])
            kept[count - 1] = (rd_axis){kept[count - 1].count * shape[axis], strides[axis]};
        else
            kept[count++] = (rd_axis){shape[axis], strides[axis]};
    }
    if (count && kept[count - 1].stride == (int64_t)*run)
        *run *= (size_t)kept[--count].count;
    return count;
}

static void read_strides(buffer *into, int axes, const int64_t *shape, const int64_t *strides)
{
    rd_axis kept[RD_MAX_AXES];
    size_t run = into->item;
    int32_t count = reduce_axes(axes, shape, strides, kept, &run);
    for (int axis = 0; axis < axes; axis++)
        into->writable &= shape[axis] == 1 || strides[axis]; /* else its items share memory */
    if (!count && (shape[0] == 1 || strides[0] == (int64_t)run))
        return;
    if (!(into->layout = layout_new(count + 1, 1))) {
        PyErr_Clear();
        into->kind = UNREADABLE;
        return;
    }
    rd_layout *core = &into->layout->core;
    core->axes->stride = into->extent = strides[0];
    memcpy(core->axes + 1, kept, (size_t)count * sizeof *kept);
    *core->runs = (rd_run){0, run, 0};
    rd_layout_measure(core);
}

void read_axes(buffer *into, int axes, const int64_t *shape, const int64_t *strides)
{
    into->kind = ROWS;
    into->length = axes ? (size_t)shape[0] : 1;
    into->unit = into->item;
    for (int axis = 1; axis < axes; axis++)
        into->unit *= (size_t)shape[axis];
    into->extent = (int64_t)into->unit;
    if (strides && axes && into->length && into->unit)
        read_strides(into, axes, shape, strides);
}

/* Takes over the reference. */
static void read_ndarray(PyArrayObject *array, buffer *into, call_key *key)
{
    int axes = PyArray_NDIM(array), flags = PyArray_FLAGS(array);
    const int64_t *shape = (const int64_t *)PyArray_DIMS(array);
    into->owner = (PyObject *)array;
    key_dtype_and_axes(key, array);
    if (PyDataType_REFCHK(PyArray_DESCR(array)) || (key && axes > MOST_AXES_IN_KEY))
        return;
    for (int axis = 1; axis < axes; axis++)
        key_word(key, (uintptr_t)shape[axis]);
    into->address = PyArray_DATA(array);
    into->item = (size_t)PyArray_ITEMSIZE(array);
    into->writable = flags & NPY_ARRAY_WRITEABLE;
    read_axes(into, axes, shape,
              flags & NPY_ARRAY_C_CONTIGUOUS ? NULL : (const int64_t *)PyArray_STRIDES(array));
}

static bool is_number(PyObject *object)
{
    return PyFloat_CheckExact(object) || PyLong_CheckExact(object) || PyBool_Check(object) ||
           PyComplex_CheckExact(object) || PyArray_IsScalar(object, Number) ||
           PyArray_IsScalar(object, Bool);
}

static PyObject *array_of_number(PyObject *number)
{
    if (!PyFloat_CheckExact(number))
        return PyArray_FROM_O(number);
    PyObject *array = PyArray_SimpleNew(0, NULL, NPY_DOUBLE);
    if (array)
        *(double *)PyArray_DATA((PyArrayObject *)array) = PyFloat_AS_DOUBLE(number);
    return array;
}

/* What only Python hands in, once it has checked it. */
static void read_checked(PyObject *object, buffer *into)
{
    into->owner = Py_NewRef(object);
    into->writable = true;
    if (PyTuple_CheckExact(object)) {
        into->kind = SEPARATE;
    } else if (PyBytes_CheckExact(object)) {
        into->address = PyBytes_AS_STRING(object);
        into->item = 1;
        read_axes(into, 1, &(int64_t){PyBytes_GET_SIZE(object)}, NULL);
    } else if (Py_IS_TYPE(object, &BufferType)) {
        const Buffer *given = (Buffer *)object;
        into->kind = ROWS;
        into->layout = (Layout *)Py_NewRef(given->layout);
        into->address = given->address;
        into->item = into->unit = given->layout->core.size;
        into->extent = given->layout->core.axes->stride;
        into->length = given->count;
    }
}

void read_array(PyObject *object, buffer *into, call_key *key)
{
    *into = (buffer){.dialect = ARRAYS};
    if (PyArray_CheckExact(object)) {
        read_ndarray((PyArrayObject *)Py_NewRef(object), into, key);
        return;
    }
    key_object(key, Py_TYPE(object));
    if (object == Py_None)
        return;
    if (!key) {
        read_checked(object, into);
    } else if (is_number(object)) {
        PyObject *array = array_of_number(object);
        if (array)
            read_ndarray((PyArrayObject *)array, into, key);
        else
            PyErr_Clear();
    }
}
