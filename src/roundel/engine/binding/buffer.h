/* A buffer is an argument as the engine sees it: an address, a layout, and rows or elements.
 *
 * Reading one never raises. What these functions are unsure of they refuse, and the front end's
 * Python then either raises or hands it in again in a plain form. */
#ifndef RD_BUFFER_H
#define RD_BUFFER_H

#include "binding.h"

typedef struct {
    PyObject_VAR_HEAD rd_layout core;
    int64_t tables[]; /* its axes and its runs */
} Layout;

/* Elements of a layout at an address that Python has checked. */
typedef struct {
    PyObject_HEAD
    PyObject *owner;
    Layout *layout;
    char *address;
    size_t count;
} Buffer;

/* How a front end passes data. */
enum dialect { ARRAYS, SPECS, TENSORS, VALUES, WHOLE_ARRAYS, COLUMNS };

enum buffer_kind {
    UNREADABLE,
    ROWS,     /* an array or a tensor */
    ELEMENTS, /* mpi4py's [memory, count, displacement, datatype], or a short form of it */
    SEPARATE, /* an object for each block */
};

typedef struct {
    uint8_t kind, dialect;
    bool writable;
    PyObject *owner; /* references of its own, as `layout` is */
    Layout *layout;  /* NULL if the units lie one after another */
    PyObject *boxes; /* what its blocks need in place of `layout`, or NULL */
    char *address;
    size_t unit;    /* the bytes of a row or an element */
    size_t item;    /* of a number in a row */
    int64_t extent; /* from one to the next */
    size_t length;  /* rows; or with ELEMENTS the bytes of the memory */
    PyObject **fields;
    Py_ssize_t field_count; /* those between the memory and the datatype */
} buffer;

/* What an Entry remembers a call by. */
enum { KEY_WORDS = 48, KEY_OBJECTS = 16, MOST_AXES_IN_KEY = 12 };

typedef struct {
    int words, objects;
    uintptr_t word[KEY_WORDS];
    PyObject *object[KEY_OBJECTS]; /* kept alive, so that their addresses stay theirs */
} call_key;

static inline void key_word(call_key *key, uintptr_t word)
{
    if (key)
        key->word[key->words++] = word;
}

static inline void key_object(call_key *key, void *object)
{
    if (key)
        key->object[key->objects++] = object;
    key_word(key, (uintptr_t)object);
}

/* As in runtime/fields.py. */
static inline bool borrows_items(PyArrayObject *array)
{
    PyObject *base = PyArray_BASE(array);
    PyArrayObject *owner = base && PyArray_Check(base) ? (PyArrayObject *)base : array;
    return PyArray_BASE(owner) || PyArray_DESCR(owner) != PyArray_DESCR(array);
}

/* An array's dtype and its number of axes. The fields of a record can be renamed in place. */
static inline void key_dtype_and_axes(call_key *key, PyArrayObject *array)
{
    PyObject *names = key ? PyDataType_NAMES(PyArray_DESCR(array)) : NULL;
    uintptr_t hash = names ? (uintptr_t)PyObject_Hash(names) << 1 | borrows_items(array) : 0;
    key_object(key, PyArray_DESCR(array));
    key_word(key, hash << 8 | (uintptr_t)PyArray_NDIM(array));
}

static inline void release_buffer(buffer *self)
{
    Py_CLEAR(self->owner);
    Py_CLEAR(self->layout);
    Py_CLEAR(self->boxes);
    self->kind = UNREADABLE;
}

static inline rd_piece piece_at(const Layout *layout, char *address, size_t count, size_t unit)
{
    const rd_layout *core = layout ? &layout->core : NULL;
    if (!count || !unit)
        return rd_contiguous(NULL, 0);
    if (!core)
        return rd_contiguous(address, count * unit);
    if (core->depth == 1 && core->run_count == 1 &&
        (count == 1 || core->axes->stride == (int64_t)unit))
        return rd_contiguous((char *)((uintptr_t)address + (uintptr_t)core->low), count * unit);
    return (rd_piece){address, count * unit, core, 0};
}

static inline bool has_index(PyObject *object)
{
    return Py_TYPE(object)->tp_as_number && Py_TYPE(object)->tp_as_number->nb_index;
}

/* A whole number of Python's or of NumPy's. */
static inline bool read_integer(PyObject *object, int64_t *value)
{
    int overflow = 0;
    if (PyLong_CheckExact(object))
        *value = PyLong_AsLongLongAndOverflow(object, &overflow);
    else if (has_index(object) && PyArray_IsScalar(object, SignedInteger) &&
             !PyArray_IsScalar(object, Timedelta))
        *value = PyArray_PyIntAsIntp(object);
    else
        return false;
    return !overflow;
}

static inline bool is_sequence(PyObject *object)
{
    return PyList_CheckExact(object) || PyTuple_CheckExact(object);
}

/* ---- Reading. Each adds to `key`, unless that is NULL, all that Python's verdict rests on. */

/* arrays.c */
void read_array(PyObject *object, buffer *into, call_key *key);
/* Sets the rows of a buffer from its axes, whose strides are in bytes. */
void read_axes(buffer *into, int axes, const int64_t *shape, const int64_t *strides);
/* specs.c. With `typed`, the datatype is part of the key. */
void read_spec(PyObject *object, buffer *into, call_key *key, bool typed);
/* shuffle.c */
void read_columns(PyObject *tuple, buffer *into, call_key *key);
/* tensors.c */
void read_tensors(PyObject *object, buffer *into, call_key *key);
void read_tensor_like(PyObject *object, PyObject *first, buffer *into);

/* layout_type.c: NULL with an exception. */
Layout *layout_new(int32_t depth, size_t run_count);

/* ---- Cutting */

enum cutting {
    EVEN,     /* into equal numbers of rows */
    FLAT,     /* into equal numbers of items, whatever the shape */
    UNEVEN,   /* by counts and displacements */
    FILLING,  /* the same, but with no displacements the counts must add up to all the rows */
    TYPED,    /* with a datatype for each block, and displacements in bytes */
    BOXES,    /* into given views of an array, which share no memory if they are written */
    SHUFFLED, /* by a destination for each row */
};

/* How one side of a call is made from its arguments. runtime/calls.py has the fields. */
typedef struct {
    int cuts, cutting, origin;
    int writes, axis;
    int32_t block_count;
    PyObject *picks; /* bytes that hold an int32_t for each block, or NULL */
    PyObject *boxes; /* from keep_boxes, or NULL */
} side_rule;

typedef struct {
    PyObject *counts, *displs;
    bool checked; /* by Python */
} tables;

/* cuts.c. They fill `rule->cuts` blocks, and may swap the buffer's owner for one that holds more.
 */
bool cut_buffer(buffer *self, const side_rule *rule, tables given, rd_piece *blocks);
bool cut_by_counts(const buffer *self, const side_rule *rule, tables given, rd_piece *blocks,
                   size_t *end);
bool is_table(PyObject *table, Py_ssize_t count);
bool table_entry(PyObject *table, Py_ssize_t index, int64_t *value);
/* boxes.c. They take arrays of NumPy's, and refuse any other buffer. */
static inline PyArrayObject *array_in(const buffer *self)
{
    return self->kind == ROWS && PyArray_CheckExact(self->owner) ? (PyArrayObject *)self->owner
                                                                 : NULL;
}
static inline size_t rows_along(PyArrayObject *array, int axis)
{
    return axis < PyArray_NDIM(array) ? (size_t)PyArray_DIM(array, axis) : 1;
}
size_t row_bytes_along(PyArrayObject *array, int axis);
/* Makes the indices of this axis the rows of a buffer. Only its `length` and `unit` follow. */
bool turn_buffer(buffer *self, int axis);
/* Each block has a first row for an address and a number of rows for bytes, and becomes those. */
bool place_rows(buffer *self, int axis, rd_piece *blocks, int count);
/* Takes an array and a view of it for each block, and keeps where those lie but not the arrays.
 * NULL with an exception. */
PyObject *keep_boxes(PyObject *views, int count);
/* cut_buffer for a rule that has those, or an axis. */
bool cut_boxes(buffer *self, const side_rule *rule, tables given, rd_piece *blocks);
/* Replaces the words from `first_word` on by the array's whole shape, but for a free axis. */
void key_shape(call_key *key, int first_word, const buffer *data, int64_t free_axis);
/* specs.c */
bool cut_spec(buffer *self, const side_rule *rule, tables apart, rd_piece *blocks);
bool spec_piece(const buffer *self, const Layout *layout, int64_t start, int64_t count,
                rd_piece *piece);

/* ---- bare_arrays.c and values.c. These raise. */

enum { LARGE_VALUE = 64 << 10 }; /* as in serialization.py */

bool is_bare_array(PyObject *value);
PyObject *dump_bare_array(PyObject *value);
bool holds_bare_array(const char *message, size_t bytes);
/* A large array is a view of the message, and keeps its owner alive. */
PyObject *load_bare_array(PyObject *owner, char *message, size_t length);

/* Pickles one value, or with UNEVEN each of a list's. True but unreadable for any other list. */
bool read_values(PyObject *codec, PyObject *object, const side_rule *rule, buffer *into);
/* Memory for a pickle that is about to come. */
PyObject *room_for_value(size_t bytes, rd_piece *piece);
PyObject *load_value(PyObject *codec, PyObject *data);
/* The value of a message, or its bytes if there is no codec. It may take the memory. */
PyObject *load_message(PyObject *codec, char **message, size_t bytes);

#endif
