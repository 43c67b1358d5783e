/* Cut a buffer into blocks. */
#include "buffer.h"

enum { MOST_COMPARED = 64 }; /* blocks out of order, before Python sorts them instead */

bool is_table(PyObject *table, Py_ssize_t count)
{
    if (is_sequence(table))
        return PySequence_Fast_GET_SIZE(table) == count;
    PyArrayObject *array = (PyArrayObject *)table;
    return PyArray_CheckExact(table) && PyArray_NDIM(array) == 1 &&
           PyArray_DIM(array, 0) == count && PyArray_ISINTEGER(array) &&
           PyArray_ISBEHAVED_RO(array) && PyArray_ITEMSIZE(array) >= 4;
}

/* False if it is negative. */
bool table_entry(PyObject *table, Py_ssize_t index, int64_t *value)
{
    if (!PyArray_CheckExact(table))
        return read_integer(PySequence_Fast_GET_ITEM(table, index), value) && *value >= 0;
    void *item = PyArray_GETPTR1((PyArrayObject *)table, index);
    *value = PyArray_ITEMSIZE((PyArrayObject *)table) == 8 ? *(int64_t *)item : *(int32_t *)item;
    return *value >= 0;
}

static bool overlap(tables given, int count)
{
    for (int i = 0; i < count; i++)
        for (int j = 0; j < i; j++) {
            int64_t a, b, a_count, b_count;
            if (!table_entry(given.displs, i, &a) || !table_entry(given.counts, i, &a_count) ||
                !table_entry(given.displs, j, &b) || !table_entry(given.counts, j, &b_count) ||
                (a_count && b_count && a < b + b_count && b < a + a_count))
                return true;
        }
    return false;
}

static bool block_at(const buffer *self, int64_t start, int64_t count, rd_piece *block)
{
    int64_t offset;
    if (__builtin_mul_overflow(start, self->extent, &offset))
        return false;
    if (self->kind == ELEMENTS)
        return spec_piece(self, self->layout, offset, count, block);
    *block = piece_at(self->layout, (char *)((uintptr_t)self->address + (uintptr_t)offset),
                      (size_t)count, self->unit);
    return !count || (size_t)(start + count) <= self->length;
}

/* Sets `end` to the end of the last row that a block has. */
bool cut_by_counts(const buffer *self, const side_rule *rule, tables given, rd_piece *blocks,
                   size_t *end)
{
    bool placed = given.displs != Py_None, ascending = true;
    if (!is_table(given.counts, rule->cuts) || (placed && !is_table(given.displs, rule->cuts)))
        return false;
    int64_t last = 0;
    for (int i = 0; i < rule->cuts; i++) {
        int64_t start = last, count, stop;
        if (!table_entry(given.counts, i, &count) ||
            (placed && !table_entry(given.displs, i, &start)) ||
            __builtin_add_overflow(start, count, &stop) ||
            !block_at(self, count ? start : 0, count, &blocks[i]))
            return false;
        ascending &= !count || start >= last;
        last = count && stop > last ? stop : last;
    }
    *end = (size_t)last;
    return ascending || !rule->writes || given.checked ||
           (rule->cuts <= MOST_COMPARED && !overlap(given, rule->cuts));
}

static bool cut_evenly(const buffer *self, int cuts, rd_piece *blocks)
{
    size_t each = cuts == 1 ? self->length : self->length / (size_t)cuts;
    uintptr_t address = (uintptr_t)self->address, step = each * (uintptr_t)self->extent;
    for (int i = 0; i < cuts; i++, address += step)
        blocks[i] = piece_at(self->layout, (char *)address, each, self->unit);
    return each * (size_t)cuts == self->length;
}

static bool is_empty_list(PyObject *object)
{
    return is_sequence(object) && !PySequence_Fast_GET_SIZE(object);
}

static bool cut_rows(buffer *self, const side_rule *rule, tables given, rd_piece *blocks)
{
    if (rule->cutting == FLAT && !self->layout && self->item) {
        self->length *= self->unit / self->item;
        self->extent = (int64_t)(self->unit = self->item);
    }
    if (rule->cutting <= FLAT || (self->dialect == TENSORS && is_empty_list(given.counts)))
        return cut_evenly(self, rule->cuts, blocks);
    size_t end;
    return cut_by_counts(self, rule, given, blocks, &end) &&
           (rule->cutting != FILLING || given.displs != Py_None || end == self->length);
}

/* The owner becomes a list of the objects and of their layouts. */
static bool keep_layout(buffer *self, Layout *layout)
{
    if (!PyList_CheckExact(self->owner))
        Py_SETREF(self->owner, PySequence_List(self->owner));
    return (self->owner && !PyList_Append(self->owner, (PyObject *)layout)) || (PyErr_Clear(), 0);
}

static bool cut_separate(buffer *self, const side_rule *rule, rd_piece *blocks)
{
    bool fine = PySequence_Fast_GET_SIZE(self->owner) == rule->cuts;
    for (int i = 0; fine && i < rule->cuts; i++) {
        buffer part;
        PyObject **objects = PySequence_Fast_ITEMS(self->owner);
        if (self->dialect == TENSORS)
            read_tensor_like(objects[i], objects[0], &part);
        else
            read_array(objects[i], &part, NULL);
        fine = part.kind == ROWS && (part.writable || !rule->writes) &&
               cut_evenly(&part, 1, &blocks[i]) &&
               (rule->cutting > FLAT || blocks[i].bytes == blocks->bytes) &&
               (!part.layout || Py_REFCNT(part.layout) > 1 || keep_layout(self, part.layout));
        release_buffer(&part);
    }
    return fine;
}

bool cut_buffer(buffer *self, const side_rule *rule, tables given, rd_piece *blocks)
{
    if (!rule->cuts)
        return true;
    if (self->kind == UNREADABLE || (rule->writes && !self->writable))
        return false;
    return self->kind == ROWS       ? cut_rows(self, rule, given, blocks)
           : self->kind == ELEMENTS ? cut_spec(self, rule, given, blocks)
                                    : cut_separate(self, rule, blocks);
}
