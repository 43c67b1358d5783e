/* Cut the blocks of a shuffle, whose source is a tuple: the destinations, and then the columns.
 *
 * The rows that stay go straight to the results. The others are grouped in a copy, where a rank's
 * block has its rows of each column in turn. */
#include "call.h"

#include "../memory/grouping.h"

enum { WORTH_RELEASING = 16 << 10 }; /* rows */

typedef struct {
    int ranks, own; /* `own` is -1 between two groups */
    Py_ssize_t width;
    size_t rows, row_bytes; /* the second of all columns together */
    buffer *columns;
    int64_t *sent, *received; /* the rows for each rank, and from each */
    char **next;
    uint16_t *destinations;
} shuffle;

void read_columns(PyObject *tuple, buffer *into, call_key *key)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++) {
        PyArrayObject *array = (PyArrayObject *)PyTuple_GET_ITEM(tuple, i);
        if (!PyArray_CheckExact(array) || key->objects == KEY_OBJECTS ||
            key->words + 2 + PyArray_NDIM(array) > KEY_WORDS)
            return;
        key_dtype_and_axes(key, array);
        for (int axis = 1; axis < PyArray_NDIM(array); axis++)
            key_word(key, (uintptr_t)PyArray_DIM(array, axis));
    }
    into->kind = SEPARATE;
    into->owner = Py_NewRef(tuple);
}

static bool take_columns(shuffle *self, PyObject *tuple)
{
    for (Py_ssize_t i = 0; i < self->width; i++) {
        buffer *column = &self->columns[i];
        read_array(PyTuple_GET_ITEM(tuple, i + 1), column, NULL);
        if (!array_in(column) || column->length != self->rows)
            return false;
        self->row_bytes += column->unit;
    }
    return true;
}

static bool count_rows(shuffle *self, PyArrayObject *dest)
{
    rd_numbers given = {PyArray_DATA(dest), PyArray_STRIDE(dest, 0), self->rows,
                        (size_t)PyArray_ITEMSIZE(dest), PyArray_ISSIGNED(dest)};
    PyThreadState *saved = self->rows >= WORTH_RELEASING ? PyEval_SaveThread() : NULL;
    bool valid = rd_count_destinations(given, (size_t)self->ranks, self->destinations, self->sent);
    if (saved)
        PyEval_RestoreThread(saved);
    /* Any byte but 0 is True, and Python makes that a 1. */
    for (int rank = 2; valid && PyArray_ISBOOL(dest) && rank < self->ranks; rank++)
        valid = !self->sent[rank];
    return valid;
}

static bool ask_counts(shuffle *self, PyObject *ask)
{
    size_t bytes = (size_t)self->ranks * sizeof(int64_t);
    PyObject *sent = PyArray_SimpleNew(1, &(npy_intp){self->ranks}, NPY_INT64);
    if (!sent)
        return false;
    memcpy(PyArray_DATA((PyArrayObject *)sent), self->sent, bytes);
    PyObject *heard = PyObject_CallOneArg(ask, sent);
    bool fine = heard && is_table(heard, self->ranks);
    for (int rank = 0; fine && rank < self->ranks; rank++)
        fine = table_entry(heard, rank, &self->received[rank]);
    Py_DECREF(sent);
    Py_XDECREF(heard);
    return fine || (heard && raise_status(RD_BAD_BLOCKS));
}

static size_t rows_before(const int64_t *counts, int rank)
{
    size_t rows = 0;
    while (rank-- > 0)
        rows += (size_t)counts[rank];
    return rows;
}

static PyObject *new_results(const shuffle *self)
{
    resizing all = {0, rows_before(self->received, self->ranks)};
    PyObject *results = PyTuple_New(self->width);
    for (Py_ssize_t i = 0; results && i < self->width; i++) {
        PyObject *array = new_output(array_in(&self->columns[i]), all, NULL, false);
        if (array)
            PyTuple_SET_ITEM(results, i, array);
        else
            Py_CLEAR(results);
    }
    return results;
}

static char *row_of(const shuffle *self, PyObject *results, Py_ssize_t column, size_t row)
{
    return PyArray_BYTES((PyArrayObject *)PyTuple_GET_ITEM(results, column)) +
           row * self->columns[column].unit;
}

/* Gives the copy, and points the input blocks into it. */
static PyObject *group_rows(const shuffle *self, PyObject *results, rd_piece *blocks)
{
    size_t leaving = self->rows - (self->own < 0 ? 0 : (size_t)self->sent[self->own]);
    PyObject *copy = new_bytes(leaving * self->row_bytes);
    if (!copy)
        return NULL;
    char *start = PyArray_DATA((PyArrayObject *)copy);
    for (int rank = 0; rank < self->ranks; start += blocks[rank++].bytes) {
        blocks[rank] = piece_at(NULL, start, rank == self->own ? 0 : (size_t)self->sent[rank],
                                self->row_bytes);
        self->next[rank] = start;
    }
    size_t first_own = rows_before(self->received, self->own);
    PyThreadState *saved = self->rows >= WORTH_RELEASING ? PyEval_SaveThread() : NULL;
    for (Py_ssize_t i = 0; i < self->width; i++) {
        const buffer *column = &self->columns[i];
        rd_piece rows = piece_at(column->layout, column->address, self->rows, column->unit);
        if (self->own >= 0)
            self->next[self->own] = row_of(self, results, i, first_own);
        rd_deal_rows(&rows, column->unit, self->destinations, self->next);
    }
    if (saved)
        PyEval_RestoreThread(saved);
    return copy;
}

/* One run in each result. */
static Layout *layout_of_rows(const shuffle *self, PyObject *results, size_t first, size_t rows)
{
    Layout *layout = layout_new(1, (size_t)self->width);
    if (!layout)
        return NULL;
    rd_layout *core = &layout->core;
    core->axes->stride = 0;
    core->run_count = 0;
    for (Py_ssize_t i = 0; i < self->width; i++)
        if (self->columns[i].unit)
            core->runs[core->run_count++] = (rd_run){(intptr_t)row_of(self, results, i, first),
                                                     rows * self->columns[i].unit, 0};
    rd_layout_measure(core);
    return layout;
}

static bool place_arrivals(const shuffle *self, buffer *output, rd_piece *blocks)
{
    if (!(output->boxes = PyTuple_New(self->ranks)))
        return false;
    for (size_t rank = 0, first = 0; rank < (size_t)self->ranks;
         first += (size_t)self->received[rank++]) {
        size_t rows = (int)rank == self->own || !self->row_bytes ? 0 : (size_t)self->received[rank];
        Layout *layout = rows ? layout_of_rows(self, output->owner, first, rows) : NULL;
        if (rows && !layout)
            return false;
        PyTuple_SET_ITEM(output->boxes, rank, layout ? (PyObject *)layout : Py_NewRef(Py_None));
        blocks[rank] = piece_at(layout, NULL, 1, rows * self->row_bytes);
    }
    return true;
}

/* Once the counts have gone out, there is no way back to Python. */
static bool run(shuffle *self, const Recipe *recipe, arguments *given, rd_piece *blocks)
{
    buffer *input = &given->buffers[0], *output = &given->buffers[1];
    if (!take_columns(self, input->owner) ||
        !count_rows(self, (PyArrayObject *)PyTuple_GET_ITEM(input->owner, 0)))
        return false;
    given->checked = true;
    return ask_counts(self, recipe->ask_counts) && (output->owner = new_results(self)) &&
           (input->boxes = group_rows(self, output->owner, blocks)) &&
           place_arrivals(self, output, blocks + self->ranks);
}

static bool holds_ranks(PyObject *object)
{
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_CheckExact(object) && PyArray_NDIM(array) == 1 && PyArray_ISNOTSWAPPED(array) &&
           (PyArray_ISINTEGER(array) || PyArray_ISBOOL(array));
}

__attribute__((noinline)) bool cut_shuffle(const Recipe *recipe, arguments *given, rd_piece *blocks)
{
    PyObject *tuple = given->buffers[0].owner;
    if (given->buffers[0].kind != SEPARATE || !PyTuple_GET_SIZE(tuple) ||
        !holds_ranks(PyTuple_GET_ITEM(tuple, 0)))
        return false;
    size_t ranks = (size_t)recipe->sides[0].cuts;
    shuffle self = {.ranks = (int)ranks,
                    .own = recipe->twins[0],
                    .width = PyTuple_GET_SIZE(tuple) - 1,
                    .rows = rows_along((PyArrayObject *)PyTuple_GET_ITEM(tuple, 0), 0)};
    self.columns = PyMem_Calloc((size_t)self.width, sizeof(buffer));
    self.sent = PyMem_Calloc(ranks * (RD_TALLIES + 1), sizeof(int64_t));
    self.next = PyMem_New(char *, ranks);
    self.destinations = PyMem_New(uint16_t, self.rows);
    bool fine = (self.columns && self.sent && self.next && self.destinations) || PyErr_NoMemory();
    if (fine) {
        self.received = self.sent + ranks * RD_TALLIES;
        fine = run(&self, recipe, given, blocks);
    }
    for (Py_ssize_t i = 0; self.columns && i < self.width; i++)
        release_buffer(&self.columns[i]);
    PyMem_Free(self.columns);
    PyMem_Free(self.sent);
    PyMem_Free(self.next);
    PyMem_Free(self.destinations);
    return fine;
}
