/* Cut the caller's arrays into an operation's blocks.
 *
 * bind_given takes what comm/ has checked and staged, and checks only that memory is safe.
 * bind_repeat takes a call like one that comm/ has seen: same dtypes, layouts and row shapes, but
 * new arrays, lengths and counts. It accepts only the plain cases, and comm/ deals with the rest.
 */
#include "binding.h"

bool piece_of_array(PyObject *object, bool writable, rd_piece *piece)
{
    PyArrayObject *array = (PyArrayObject *)object;
    int flags = NPY_ARRAY_C_CONTIGUOUS | (writable ? NPY_ARRAY_WRITEABLE : 0);
    if (!PyArray_Check(object) || !PyArray_CHKFLAGS(array, flags) ||
        PyDataType_REFCHK(PyArray_DESCR(array)))
        return false;
    size_t bytes = (size_t)PyArray_ITEMSIZE(array);
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        bytes *= (size_t)PyArray_DIM(array, axis);
    *piece = rd_contiguous(PyArray_DATA(array), bytes);
    return true;
}

static bool holds_integers(PyObject *table, int32_t count)
{
    if (PyList_CheckExact(table) || PyTuple_CheckExact(table))
        return PySequence_Fast_GET_SIZE(table) == count;
    PyArrayObject *array = (PyArrayObject *)table;
    return PyArray_CheckExact(table) && PyArray_NDIM(array) == 1 &&
           PyArray_DIM(array, 0) == count && PyArray_ISSIGNED(array) &&
           PyArray_ISBEHAVED_RO(array) && PyArray_ITEMSIZE(array) >= 4;
}

/* Entry `index` of a table of counts or displacements, in bytes. */
static bool bytes_at(PyObject *table, int32_t index, size_t row_bytes, size_t *bytes)
{
    int64_t rows = -1;
    if (PyArray_CheckExact(table)) {
        void *item = PyArray_GETPTR1((PyArrayObject *)table, index);
        rows = PyArray_ITEMSIZE((PyArrayObject *)table) == 8 ? *(int64_t *)item : *(int32_t *)item;
    } else {
        PyObject *item = PySequence_Fast_GET_ITEM(table, index);
        int overflow;
        if (PyLong_CheckExact(item))
            rows = PyLong_AsLongLongAndOverflow(item, &overflow);
        else if (Py_IS_TYPE(item, &PyInt64ArrType_Type))
            PyArray_ScalarAsCtype(item, &rows);
    }
    return rows >= 0 && !__builtin_mul_overflow((uint64_t)rows, row_bytes, bytes);
}

/* A side's blocks, with offsets for addresses. */
typedef struct {
    rd_piece *blocks;
    int32_t count;
    size_t end;     /* of the last byte that they use */
    bool ascending; /* and so free of overlaps */
} cuts;

static cuts cuts_of(rd_op *op, int side)
{
    int32_t inputs = op->program->inputs;
    return (cuts){op->blocks + (side ? inputs : 0), side ? op->outputs : inputs, 0, true};
}

static void cut_evenly(cuts *side, size_t each)
{
    for (int32_t i = 0; i < side->count; i++, side->end += each)
        side->blocks[i] = rd_contiguous((char *)(uintptr_t)side->end, each);
}

static bool cut_by_counts(cuts *side, PyObject *const *given, size_t row_bytes)
{
    PyObject *counts = given[COUNTS], *displs = given[DISPLS] == Py_None ? NULL : given[DISPLS];
    if (!holds_integers(counts, side->count) || (displs && !holds_integers(displs, side->count)))
        return false;
    for (int32_t i = 0; i < side->count; i++) {
        size_t start = side->end, bytes, end;
        if (!bytes_at(counts, i, row_bytes, &bytes) ||
            (displs && !bytes_at(displs, i, row_bytes, &start)) ||
            __builtin_add_overflow(start, bytes, &end))
            return false;
        side->blocks[i] = rd_contiguous((char *)(uintptr_t)(bytes ? start : 0), bytes);
        side->ascending &= !bytes || start >= side->end;
        side->end = bytes && end > side->end ? end : side->end;
    }
    return true;
}

static bool lay_over(const cuts *side, rd_piece array)
{
    for (int32_t i = 0; i < side->count && side->end <= array.bytes; i++)
        side->blocks[i].address = array.address + (uintptr_t)side->blocks[i].address;
    return side->end <= array.bytes;
}

/* The length that goes with the signature: of a block, or a hash of the lengths of all. */
static enum rd_status finish_binding(Request *request)
{
    rd_op *op = request->op;
    const Plan *plan = request->plan;
    cuts lead = plan->lead < 0 ? (cuts){0} : cuts_of(op, plan->lead);
    op->extent = 0;
    if (lead.count && !plan->uneven[plan->lead]) {
        op->extent = lead.blocks->bytes;
    } else if (lead.count) {
        for (int32_t i = 0; i < lead.count; i++) {
            op->extent = (op->extent + lead.blocks[i].bytes + 1) * UINT64_C(0x9e3779b97f4a7c15);
            op->extent ^= op->extent >> 29;
        }
        op->extent |= UINT64_C(1) << 63;
    }
    return rd_op_bind(op);
}

/* The one array of a bcast may be read-only at the root. */
static bool bind_side(Request *request, int which, PyObject *const *given)
{
    cuts side = cuts_of(request->op, which);
    bool writable = which && request->op->program->writes;
    if (!side.count)
        return true;
    request->arrays[which] = Py_NewRef(given[ARRAY]);
    if (PyTuple_CheckExact(given[ARRAY])) {
        bool fine = PyTuple_GET_SIZE(given[ARRAY]) == side.count;
        for (int32_t i = 0; fine && i < side.count; i++)
            fine = piece_of_array(PyTuple_GET_ITEM(given[ARRAY], i), writable, &side.blocks[i]);
        return fine;
    }
    rd_piece array;
    if (!piece_of_array(given[ARRAY], writable, &array))
        return false;
    if (given[COUNTS] == Py_None)
        cut_evenly(&side, array.bytes / (size_t)side.count);
    else if (!cut_by_counts(&side, given, request->plan->row_bytes))
        return false;
    return lay_over(&side, array);
}

enum rd_status bind_given(Request *request, PyObject *const given[GIVEN])
{
    if (!bind_side(request, 0, given) || !bind_side(request, 1, given + PER_SIDE))
        return RD_BAD_BLOCKS;
    const rd_op *op = request->op;
    for (int32_t i = 0; i < op->block_count; i++)
        if (op->blocks[i].bytes % op->grain)
            return RD_BAD_BLOCKS;
    return finish_binding(request);
}

static PyObject *new_output(const Plan *plan, PyArrayObject *like, size_t bytes)
{
    npy_intp shape[NPY_MAXDIMS] = {(npy_intp)(bytes / plan->row_bytes)};
    int axes = PyArray_NDIM(like);
    for (int axis = 1; axis < axes; axis++)
        shape[axis] = PyArray_DIM(like, axis);
    PyArray_Descr *dtype = (PyArray_Descr *)Py_NewRef(PyArray_DESCR(like));
    PyObject *array = PyArray_NewFromDescr(
        &PyArray_Type, dtype, axes || plan->keeps_shape ? axes : 1, shape, NULL, NULL, 0, NULL);
    if (!array)
        PyErr_Clear();
    return array;
}

static bool cut_input(const Plan *plan, cuts *side, PyObject *const *given, rd_piece array)
{
    if (plan->uneven[0])
        return cut_by_counts(side, given, plan->row_bytes) &&
               (given[DISPLS] != Py_None || side->end == array.bytes);
    size_t each = side->count == 1 ? array.bytes : array.bytes / (size_t)side->count;
    cut_evenly(side, each);
    return side->end == array.bytes && each % plan->row_bytes == 0;
}

/* Even blocks are as long as the input's, or as this rank's share of an uneven input. */
static bool cut_output(const Plan *plan, cuts *side, PyObject *const *given, const cuts *input,
                       const rd_piece *array)
{
    if (plan->uneven[1])
        return cut_by_counts(side, given, plan->row_bytes) && side->ascending &&
               (array || given[DISPLS] == Py_None) &&
               (plan->own < 0 || side->blocks[plan->own].bytes == input->blocks->bytes);
    if (input->count)
        cut_evenly(side, input->blocks[plan->own < 0 ? 0 : plan->own].bytes);
    else if (array)
        cut_evenly(side, array->bytes / (size_t)side->count);
    return array ? side->end == array->bytes : input->count;
}

static bool overlap_as_planned(const Plan *plan, const cuts sides[2], const rd_piece arrays[2])
{
    if (plan->in_place && plan->uneven[0] && plan->uneven[1]) {
        bool same = true;
        for (int32_t i = 0; same && i < sides[0].count; i++) {
            rd_piece a = sides[0].blocks[i], b = sides[1].blocks[i];
            same = a.bytes == b.bytes && (!a.bytes || a.address == b.address);
        }
        return same;
    }
    if (plan->in_place) {
        int32_t first = plan->shift < 0 ? -plan->shift : 0;
        const rd_piece *input = &sides[0].blocks[first];
        return input->bytes && input->address == sides[1].blocks[first + plan->shift].address;
    }
    uintptr_t a = (uintptr_t)arrays[0].address, b = (uintptr_t)arrays[1].address;
    return a + arrays[0].bytes <= b || b + arrays[1].bytes <= a;
}

static bool in_size_class(const Plan *plan, const cuts sides[2])
{
    if (plan->size_class < 0)
        return true;
    const cuts *lead = &sides[plan->lead];
    size_t each = lead->blocks->bytes;
    if (plan->uneven[plan->lead]) {
        for (int32_t i = 1; i < lead->count; i++)
            each += lead->blocks[i].bytes;
        each /= (size_t)lead->count;
    }
    return plan->size_class == (each ? 64 - __builtin_clzll(each) : 0);
}

/* Whether the plan's spare operation is bound to just this memory already. */
static bool is_bound(Request *request, PyObject *const given[GIVEN])
{
    const Plan *plan = request->plan;
    const rd_program *program = request->op->program;
    for (int side = 0; side < 2; side++) {
        rd_piece *piece = &request->pieces[side];
        if ((side ? program->outputs : program->inputs) &&
            (plan->uneven[side] || !piece_of_array(given[side * PER_SIDE], false, piece) ||
             piece->address != plan->spare_arrays[side].address ||
             piece->bytes != plan->spare_arrays[side].bytes))
            return false;
    }
    request->arrays[0] = Py_NewRef(given[ARRAY]);
    request->arrays[1] = Py_NewRef(given[PER_SIDE + ARRAY]);
    request->result = Py_NewRef(plan->returns ? request->arrays[1] : Py_None);
    return true;
}

enum rd_status bind_repeat(Request *request, PyObject *const given[GIVEN], bool is_spare)
{
    request->reusable = true;
    if (is_spare && is_bound(request, given))
        return RD_OK;
    const Plan *plan = request->plan;
    cuts sides[2] = {cuts_of(request->op, 0), cuts_of(request->op, 1)};
    rd_piece *arrays = request->pieces;
    PyObject *input = given[ARRAY], *output = given[PER_SIDE + ARRAY];
    if (sides[0].count) {
        if (!piece_of_array(input, false, &arrays[0]) ||
            !cut_input(plan, &sides[0], given, arrays[0]) || !lay_over(&sides[0], arrays[0]))
            return RD_BAD_BLOCKS;
        request->arrays[0] = Py_NewRef(input);
    }
    if (sides[1].count) {
        bool fresh = output == Py_None;
        if ((!fresh && !piece_of_array(output, false, &arrays[1])) ||
            !cut_output(plan, &sides[1], given + PER_SIDE, &sides[0], fresh ? NULL : &arrays[1]))
            return RD_BAD_BLOCKS;
        output = fresh ? new_output(plan, (PyArrayObject *)input, sides[1].end) : Py_NewRef(output);
        if (!(request->arrays[1] = output))
            return RD_NO_MEMORY;
        request->unwraps = fresh && PyArray_NDIM((PyArrayObject *)output) == 0;
        if ((fresh && !piece_of_array(output, true, &arrays[1])) || !lay_over(&sides[1], arrays[1]))
            return RD_BAD_BLOCKS;
    }
    if (!overlap_as_planned(plan, sides, arrays) || !in_size_class(plan, sides))
        return RD_BAD_BLOCKS;
    request->result = Py_NewRef(plan->returns ? output : Py_None);
    return finish_binding(request);
}
