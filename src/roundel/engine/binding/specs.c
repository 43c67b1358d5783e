/* Read mpi4py's buffer specifications. compat/mpi4py/datatypes/specs.py has their full rules. */
#include "buffer.h"

static PyObject *type_codes; /* a dict of the datatypes that a string may name */

PyObject *use_type_codes(PyObject *Py_UNUSED(module), PyObject *codes)
{
    LOCK_BINDING;
    if (!PyDict_Check(codes))
        return PyErr_BadArgument(), NULL;
    Py_XSETREF(type_codes, Py_NewRef(codes));
    Py_RETURN_NONE;
}

/* The layout of a committed datatype, or NULL. Unless `typed`, all derived types have one key. */
static Layout *layout_of(PyObject *datatype, call_key *key, bool typed, bool *is_predefined)
{
    PyObject *impl = PyObject_GetAttr(datatype, names._impl);
    PyObject *layout = impl ? PyObject_GetAttr(impl, names.layout) : NULL;
    if (!layout)
        PyErr_Clear();
    else if (Py_IS_TYPE(layout, &LayoutType))
        key_object(key, (*is_predefined = is_predefined_type(impl)) || typed ? impl : Py_None);
    else
        Py_CLEAR(layout);
    Py_XDECREF(impl);
    return (Layout *)layout;
}

static bool read_memory(PyObject *object, buffer *into, call_key *key)
{
    if (PyArray_CheckExact(object)) {
        PyArrayObject *array = (PyArrayObject *)object;
        key_object(key, PyArray_DESCR(array));
        key_word(key, PyArray_FLAGS(array) & (NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_F_CONTIGUOUS));
        into->owner = Py_NewRef(object);
        into->address = PyArray_DATA(array);
        into->length = into->unit = (size_t)PyArray_ITEMSIZE(array);
        for (int axis = 0; axis < PyArray_NDIM(array); axis++)
            into->length *= (size_t)PyArray_DIM(array, axis);
        into->writable = PyArray_ISWRITEABLE(array);
        return PyArray_ISONESEGMENT(array) && !PyDataType_REFCHK(PyArray_DESCR(array));
    }
    key_object(key, Py_TYPE(object));
    if (PyArray_Check(object) || PyObject_TypeCheck(object, &ExporterType) ||
        !PyObject_CheckBuffer(object))
        return false;
    if (!(into->owner = PyMemoryView_FromObject(object)))
        return PyErr_Clear(), false;
    const Py_buffer *view = PyMemoryView_GET_BUFFER(into->owner);
    uintptr_t format = 0;
    size_t letters = strlen(view->format);
    memcpy(&format, view->format, rd_min(letters, sizeof format));
    key_word(key, format);
    into->address = view->buf;
    into->length = (size_t)view->len;
    into->unit = (size_t)view->itemsize;
    into->writable = !view->readonly;
    return letters <= sizeof format && PyBuffer_IsContiguous(view, 'A');
}

static bool is_count(PyObject *field)
{
    return field == Py_None || PyLong_CheckExact(field) || is_sequence(field) ||
           PyArray_CheckExact(field) || has_index(field);
}

void read_spec(PyObject *object, buffer *into, call_key *key, bool typed)
{
    *into = (buffer){.dialect = SPECS};
    PyObject *datatype = NULL;
    bool is_predefined = false;
    Py_ssize_t count = is_sequence(object) ? PySequence_Fast_GET_SIZE(object) : 0;
    if (count >= 2 && count <= 4) {
        into->fields = PySequence_Fast_ITEMS(object) + 1;
        PyObject *last = into->fields[count - 2];
        PyObject *named =
            PyUnicode_CheckExact(last) && type_codes ? PyDict_GetItem(type_codes, last) : NULL;
        datatype = named ? named : is_count(last) ? NULL : last;
        into->field_count = count - 1 - (datatype || (last == Py_None && count > 2));
        object = into->fields[-1];
    }
    key_word(key, (uintptr_t)(2 * count + !datatype));
    if (!read_memory(object, into, key) ||
        (datatype && !(into->layout = layout_of(datatype, key, typed, &is_predefined))))
        return;
    into->kind = ELEMENTS;
    into->unit = datatype ? into->layout->core.size : into->unit;
    into->extent = datatype ? into->layout->core.axes->stride : (int64_t)into->unit;
    if (is_predefined && into->extent == (int64_t)into->unit)
        Py_CLEAR(into->layout); /* so that it is bound as quickly as a bare array */
}

/* `count` elements from `start` bytes on. False if they reach out of the memory. */
bool spec_piece(const buffer *self, const Layout *layout, int64_t start, int64_t count,
                rd_piece *piece)
{
    size_t unit = layout ? layout->core.size : self->unit;
    int64_t bytes, spread, extent = layout ? layout->core.axes->stride : (int64_t)unit;
    if (count < 0 || start < 0 || (size_t)start > self->length ||
        __builtin_mul_overflow(count, unit, &bytes) || bytes >> 60 ||
        __builtin_mul_overflow(count, extent, &spread) || spread / (INT64_C(1) << 60))
        return false;
    *piece = piece_at(layout, self->address + start, (size_t)count, unit);
    rd_reach reach = rd_reach_of(piece);
    return !bytes || (reach.low >= (intptr_t)self->address &&
                      reach.high <= (intptr_t)(self->address + self->length));
}

/* A lone field may hold the count and the displacement as a pair. */
static bool split_fields(PyObject **fields, Py_ssize_t count, bool lists_too, tables *into)
{
    if (count == 1 && (PyTuple_CheckExact(*fields) || (lists_too && PyList_CheckExact(*fields)))) {
        count = PySequence_Fast_GET_SIZE(*fields);
        fields = PySequence_Fast_ITEMS(*fields);
        if (count != 2)
            return false;
    }
    *into = (tables){count ? fields[0] : Py_None, count > 1 ? fields[1] : Py_None, false};
    return count <= 2;
}

static bool cut_equally(const buffer *self, int cuts, tables given, rd_piece *blocks)
{
    int64_t start = 0, each, step;
    if (given.displs != Py_None &&
        (!read_integer(given.displs, &start) || (start && self->extent <= 0) ||
         __builtin_mul_overflow(start, self->extent, &start) || (uint64_t)start > self->length))
        return false;
    if (given.counts == Py_None) {
        int64_t left = (int64_t)self->length - start;
        if (self->extent <= 0 || __builtin_mul_overflow(self->extent, cuts, &step))
            return false;
        each = left / step;
        if (each * step != left)
            return false;
    } else if (!read_integer(given.counts, &each)) {
        return false;
    }
    if (__builtin_mul_overflow(each, self->extent, &step))
        return false;
    for (int i = 0; i < cuts; i++)
        if (!spec_piece(self, self->layout, start, each, &blocks[i]) ||
            __builtin_add_overflow(start, step, &start))
            return false;
    return true;
}

/* The owner becomes a tuple of the layouts and the memory. */
static bool cut_by_types(buffer *self, int cuts, rd_piece *blocks)
{
    tables given;
    PyObject *types = self->field_count ? self->fields[self->field_count - 1] : Py_None;
    if (self->layout || !is_sequence(types) || PySequence_Fast_GET_SIZE(types) != cuts ||
        !split_fields(self->fields, self->field_count - 1, true, &given))
        return false;
    bool plain = given.counts == Py_None && given.displs == Py_None;
    if (!plain && !(is_table(given.counts, cuts) && is_table(given.displs, cuts)))
        return false;
    PyObject *held = PyTuple_New(cuts + 1);
    if (!held)
        return PyErr_Clear(), false;
    PyTuple_SET_ITEM(held, cuts, self->owner);
    self->owner = held;
    for (int i = 0; i < cuts; i++) {
        int64_t count = 1, start = 0;
        Layout *layout = layout_of(PySequence_Fast_GET_ITEM(types, i), NULL, false, &(bool){false});
        PyTuple_SET_ITEM(held, i, (PyObject *)layout);
        if (!layout ||
            (!plain &&
             !(table_entry(given.counts, i, &count) && table_entry(given.displs, i, &start))) ||
            !spec_piece(self, layout, start, count, &blocks[i]))
            return false;
    }
    return true;
}

/* Counts that are an argument of their own must add up to the buffer's. */
static bool cut_by_argument(const buffer *self, const side_rule *rule, tables own, tables apart,
                            rd_piece *blocks)
{
    rd_piece whole;
    size_t end;
    return own.displs == Py_None && cut_equally(self, 1, own, &whole) &&
           cut_by_counts(self, rule, apart, blocks, &end) && end * self->unit == whole.bytes;
}

bool cut_spec(buffer *self, const side_rule *rule, tables apart, rd_piece *blocks)
{
    tables given;
    size_t end;
    if (rule->cutting == TYPED)
        return cut_by_types(self, rule->cuts, blocks);
    if (!split_fields(self->fields, self->field_count, rule->cutting != UNEVEN, &given))
        return false;
    if (rule->cutting == FILLING)
        return cut_by_argument(self, rule, given, apart, blocks);
    if (rule->cutting <= FLAT)
        return cut_equally(self, rule->cuts, given, blocks);
    if (is_table(given.counts, rule->cuts))
        return cut_by_counts(self, rule, given, blocks, &end);
    return given.displs == Py_None && cut_equally(self, rule->cuts, given, blocks);
}
