/* Blocks that are boxes inside an array, as those of a halo or of a cut along a later axis.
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

/* What is kept is a tuple: these two as bytes, and then a layout or None for each block. */
enum { FORM, PIECES, LAYOUTS };

/* All that the places of its views depend on. Gives the bytes of that. */
static size_t form_of(PyArrayObject *array, int64_t *words)
{
    int axes = PyArray_NDIM(array);
    for (int axis = 0; axis < axes; axis++) {
        words[2 * axis] = PyArray_DIM(array, axis);
        words[2 * axis + 1] = PyArray_STRIDE(array, axis);
    }
    words[2 * axes] = PyArray_ITEMSIZE(array);
    return (2 * (size_t)axes + 1) * sizeof *words;
}

static bool keep_box(PyObject *kept, int index, PyArrayObject *whole, PyObject *view)
{
    if (!PyArray_CheckExact(view))
        return PyErr_BadArgument();
    buffer box;
    read_box((PyArrayObject *)view, -1, 0, &box);
    PyTuple_SET_ITEM(kept, LAYOUTS + index,
                     box.layout ? (PyObject *)box.layout : Py_NewRef(Py_None));
    uintptr_t offset =
        (uintptr_t)PyArray_DATA((PyArrayObject *)view) - (uintptr_t)PyArray_DATA(whole);
    ((rd_piece *)PyBytes_AS_STRING(PyTuple_GET_ITEM(kept, PIECES)))[index] =
        piece_at(box.layout, (char *)offset, 1, box.unit);
    return box.kind == ROWS || PyErr_NoMemory();
}

PyObject *keep_boxes(PyObject *views, int count)
{
    if (!PyTuple_Check(views) || PyTuple_GET_SIZE(views) != 1 + count ||
        !PyArray_CheckExact(PyTuple_GET_ITEM(views, 0)))
        return PyErr_BadArgument(), NULL;
    PyArrayObject *whole = (PyArrayObject *)PyTuple_GET_ITEM(views, 0);
    int64_t form[2 * RD_MAX_AXES];
    size_t bytes = form_of(whole, form);
    PyObject *kept = PyTuple_New(LAYOUTS + count);
    if (!kept)
        return NULL;
    PyTuple_SET_ITEM(kept, FORM, PyBytes_FromStringAndSize((char *)form, (Py_ssize_t)bytes));
    PyTuple_SET_ITEM(kept, PIECES,
                     PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(rd_piece)));
    bool fine = PyTuple_GET_ITEM(kept, FORM) && PyTuple_GET_ITEM(kept, PIECES);
    for (int i = 0; fine && i < count; i++)
        fine = keep_box(kept, i, whole, PyTuple_GET_ITEM(views, 1 + i));
    if (!fine)
        Py_CLEAR(kept);
    return kept;
}

static bool find_kept_boxes(const buffer *self, const side_rule *rule, rd_piece *blocks)
{
    PyObject *expected = PyTuple_GET_ITEM(rule->boxes, FORM);
    int64_t form[2 * RD_MAX_AXES];
    size_t bytes = form_of(array_in(self), form);
    if (bytes != (size_t)PyBytes_GET_SIZE(expected) ||
        memcmp(form, PyBytes_AS_STRING(expected), bytes))
        return false;
    const rd_piece *pieces = (rd_piece *)PyBytes_AS_STRING(PyTuple_GET_ITEM(rule->boxes, PIECES));
    for (int i = 0; i < rule->cuts; i++) {
        blocks[i] = pieces[i];
        blocks[i].address = (char *)((uintptr_t)self->address + (uintptr_t)pieces[i].address);
    }
    return true;
}

/* It is kept out of line, so that it costs the calls along axis 0 nothing. */
__attribute__((noinline)) bool cut_boxes(buffer *self, const side_rule *rule, tables given,
                                         rd_piece *blocks)
{
    if (!array_in(self) || (rule->writes && !self->writable))
        return false;
    if (rule->boxes)
        return find_kept_boxes(self, rule, blocks);
    if (!turn_buffer(self, rule->axis))
        return false;
    buffer indices = {
        .kind = ROWS, .writable = true, .unit = 1, .extent = 1, .length = self->length};
    return cut_buffer(&indices, rule, given, blocks) &&
           place_rows(self, rule->axis, blocks, rule->cuts);
}

void key_shape(call_key *key, int first_word, const buffer *data, int64_t free_axis)
{
    PyArrayObject *array = array_in(data);
    if (!array)
        return;
    key->words = first_word;
    key_dtype_and_axes(key, array);
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        if (axis != free_axis)
            key_word(key, (uintptr_t)PyArray_DIM(array, axis));
}
