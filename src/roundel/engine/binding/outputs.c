/* Make the output that a call lacks, also where only its messages tell how long that is. */
#include "call.h"

PyObject *new_output(PyArrayObject *like, resizing joined, const resizing *cut, bool keeps_shape)
{
    npy_intp shape[NPY_MAXDIMS];
    int axes = PyArray_NDIM(like);
    for (int axis = 0; axis < axes; axis++)
        shape[axis] = PyArray_DIM(like, axis);
    shape[joined.axis] = (npy_intp)joined.rows;
    if (cut)
        shape[cut->axis] = (npy_intp)cut->rows;
    PyArray_Descr *dtype = (PyArray_Descr *)Py_NewRef(PyArray_DESCR(like));
    return new_result(dtype, axes || keeps_shape ? axes : 1, shape);
}

int64_t *new_counts(Request *request)
{
    npy_intp count = request->recipe->sides[1].cuts;
    Py_XSETREF(request->extra, PyArray_SimpleNew(1, &count, NPY_INT64));
    return request->extra ? PyArray_DATA((PyArrayObject *)request->extra) : NULL;
}

/* The input and the output block of a step, if it copies one to the other. */
static bool is_copy(const rd_program *program, const rd_step *step, int32_t *from, int32_t *into)
{
    rd_range source = step->operands[RD_LEFT], target = step->operands[RD_TARGET];
    if (step->kind != RD_COPY || !source.count || !target.count)
        return false;
    *from = program->spans[source.first].block;
    *into = program->spans[target.first].block;
    return true;
}

void measure_copies(const rd_program *program, rd_piece *blocks)
{
    for (int32_t i = 0, from, into; i < program->step_count; i++)
        if (is_copy(program, &program->steps[i], &from, &into))
            blocks[into].bytes = blocks[from].bytes;
}

/* The input may be on its way already, so any overlap but with its own copy is staged here. */
static bool overlaps_input(const rd_op *op)
{
    const rd_program *program = op->program;
    int32_t from = -1, into = -1;
    for (int32_t i = 0; i < program->step_count && from < 0; i++)
        is_copy(program, &program->steps[i], &from, &into);
    for (int32_t input = 0; input < program->inputs; input++)
        for (int32_t output = program->inputs; output < op->block_count; output++) {
            const rd_piece *a = &op->blocks[input], *b = &op->blocks[output];
            if (!rd_pieces_apart(a, b) && !(input == from && output == into && rd_same_piece(a, b)))
                return true;
        }
    return false;
}

static bool give_room_for_values(Request *request, rd_piece *blocks, int32_t count)
{
    Py_SETREF(request->target, PyTuple_New(count));
    for (int32_t i = 0; request->target && i < count; i++) {
        PyObject *room = room_for_value(blocks[i].bytes, &blocks[i]);
        if (!room)
            return false;
        PyTuple_SET_ITEM(request->target, i, room);
    }
    return request->target;
}

/* An array with the rows of the result: the input, or what the sender's signature describes. */
static PyObject *sample_for(Request *request, const char *description)
{
    if (!request->recipe->form)
        return Py_XNewRef(request->held[0]);
    PyObject *sample, *after;
    Py_ssize_t length = description ? (Py_ssize_t)strnlen(description, RD_TEXT) : 0;
    PyObject *text = PyBytes_FromStringAndSize(description, length);
    PyObject *found = text ? PyObject_CallOneArg(request->recipe->form, text) : NULL;
    if (found && PyArg_ParseTuple(found, "OO", &sample, &after)) {
        Py_INCREF(sample);
        request->after = after == Py_None ? NULL : Py_NewRef(after);
    } else {
        sample = NULL;
    }
    Py_XDECREF(text);
    Py_XDECREF(found);
    return sample;
}

/* A sample from a signature has no rows, and so shows their axis. */
static int axis_of(const Recipe *recipe, PyArrayObject *sample)
{
    for (int axis = 1; recipe->form && axis < PyArray_NDIM(sample); axis++)
        if (!PyArray_DIM(sample, axis))
            return axis;
    return recipe->form ? 0 : recipe->sides[1].axis;
}

static size_t row_bytes_of(PyObject *array, int axis)
{
    return PyArray_CheckExact(array) && (!axis || axis < PyArray_NDIM((PyArrayObject *)array))
               ? row_bytes_along((PyArrayObject *)array, axis)
               : 0;
}

/* An `out` that is too short is an error, which waits until the other ranks have been served. */
static bool choose_target(Request *request, PyObject *sample, resizing needed)
{
    PyArrayObject *out = request->target == Py_None ? NULL : (PyArrayObject *)request->target;
    size_t room = out ? rows_along(out, needed.axis) : 0;
    if (out && room >= needed.rows)
        return true;
    if (out && !(request->error = refusal(SHORT_OUTPUT, room, needed.rows)))
        return false;
    Py_SETREF(request->target, new_output((PyArrayObject *)sample, needed, NULL, false));
    return request->target;
}

static bool note_counts(Request *request, const rd_piece *blocks, int32_t count, size_t unit)
{
    int64_t *counts = new_counts(request);
    for (int32_t i = 0; counts && i < count; i++)
        counts[i] = (int64_t)(blocks[i].bytes / unit);
    return counts;
}

/* Lays the blocks one after another in the target. */
static bool place_blocks(Request *request, int axis, rd_piece *blocks, int32_t count, size_t unit)
{
    buffer output;
    read_array(request->target, &output, NULL);
    for (uintptr_t i = 0, start = 0, rows; i < (uintptr_t)count; i++, start += rows) {
        rows = blocks[i].bytes / unit;
        uintptr_t address = (uintptr_t)output.address + start * (uintptr_t)output.extent;
        blocks[i] = axis ? rd_contiguous((char *)start, rows)
                         : piece_at(output.layout, (char *)address, rows, unit);
    }
    bool fine = output.kind == ROWS && (!axis || place_rows(&output, axis, blocks, count));
    hold_buffer(request, 1, &output);
    release_buffer(&output);
    return fine;
}

static bool give_rows(Request *request, PyObject *sample, rd_piece *blocks, int32_t count)
{
    const Recipe *recipe = request->recipe;
    resizing needed = {PyArray_CheckExact(sample) ? axis_of(recipe, (PyArrayObject *)sample) : 0,
                       0};
    size_t unit = row_bytes_of(sample, needed.axis);
    bool valid =
        unit && (request->target == Py_None || row_bytes_of(request->target, needed.axis) == unit);
    for (int32_t i = 0; valid && i < count; i++) {
        valid = blocks[i].bytes % unit == 0;
        needed.rows += blocks[i].bytes / unit;
    }
    if (!valid)
        return raise_status(RD_BAD_BLOCKS);
    if (!choose_target(request, sample, needed) ||
        ((recipe->gives_counts || recipe->result == GIVES_BLOCKS) &&
         !note_counts(request, blocks, count, unit)))
        return false;
    if (!place_blocks(request, needed.axis, blocks, count, unit) ||
        (overlaps_input(request->op) && !stage(request, blocks, count, true)))
        return PyErr_NoMemory();
    if (recipe->result == GIVES_BLOCKS)
        Py_SETREF(request->target, PyTuple_Pack(2, request->target, request->extra));
    return request->target;
}

bool give_memory(Request *request, const char *description)
{
    const rd_op *op = request->op;
    rd_piece *blocks = op->blocks + op->program->inputs;
    if (request->recipe->codec)
        return give_room_for_values(request, blocks, op->outputs);
    PyObject *sample = sample_for(request, description);
    bool fine = sample && give_rows(request, sample, blocks, op->outputs);
    Py_XDECREF(sample);
    return fine || (!PyErr_Occurred() && raise_status(RD_BAD_BLOCKS));
}
