/* Blocks that are boxes inside an array, as a cut along any axis but the first gives them.
 *
 * A box travels in C order, so its two ends may cut their arrays along different axes. */
#include "buffer.h"

size_t row_bytes_along(PyArrayObject *array, int axis)
{
    size_t bytes = (size_t)PyArray_ITEMSIZE(array);
    for (int other = 0; other < PyArray_NDIM(array); other++)
        bytes *= other == axis ? 1 : (size_t)PyArray_DIM(array, other);
    return bytes;
}

bool turn_buffer(buffer *self, int axis)
{
    PyArrayObject *array = array_in(self);
    if (!array || axis >= PyArray_NDIM(array))
        return false;
    self->length = rows_along(array, axis);
    self->unit = row_bytes_along(array, axis);
    return true;
}

/* Some rows of an array, as one row of a buffer. */
static void read_box(PyArrayObject *array, int axis, size_t rows, buffer *into)
{
    int64_t shape[RD_MAX_AXES], strides[RD_MAX_AXES];
    shape[0] = 1;
    strides[0] = 0;
    for (int each = 0; each < PyArray_NDIM(array); each++) {
        shape[each + 1] = each == axis ? (int64_t)rows : PyArray_DIM(array, each);
        strides[each + 1] = PyArray_STRIDE(array, each);
    }
    *into = (buffer){.item = (size_t)PyArray_ITEMSIZE(array)};
    read_axes(into, PyArray_NDIM(array) + 1, shape, strides);
}

bool place_rows(buffer *self, int axis, rd_piece *blocks, int count)
{
    PyArrayObject *array = array_in(self);
    Py_XSETREF(self->boxes, PyTuple_New(count));
    if (!self->boxes)
        return PyErr_Clear(), false;
    buffer box = {.kind = ROWS};
    size_t rows = 0;
    for (int i = 0; i < count && box.kind == ROWS; i++) {
        bool differs = blocks[i].bytes != rows;
        if (differs)
            read_box(array, axis, rows = blocks[i].bytes, &box);
        PyTuple_SET_ITEM(self->boxes, i,
                         differs && box.layout ? (PyObject *)box.layout : Py_NewRef(Py_None));
        uintptr_t offset = (uintptr_t)blocks[i].address * (uintptr_t)PyArray_STRIDE(array, axis);
        blocks[i] = piece_at(box.layout, (char *)((uintptr_t)self->address + offset), 1, box.unit);
    }
    return box.kind == ROWS;
}

void key_shape(call_key *key, int first_word, const buffer *data, int64_t free_axis)
{
    PyArrayObject *array = array_in(data);
    if (!array)
        return;
    key->words = first_word;
    key_object(key, PyArray_DESCR(array));
    key_word(key, (uintptr_t)PyArray_NDIM(array));
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        if (axis != free_axis)
            key_word(key, (uintptr_t)PyArray_DIM(array, axis));
}
