/* The arithmetic of MPI's type maps: a layout with its bounds, and the ways to make one from
 * others. compat/mpi4py/datatypes/constructors.py builds the datatypes from these, and words the
 * errors. */
#include "buffer.h"

#include <structmember.h>

/* Holds the product of any two arguments, so that one check of each result is enough. */
typedef __int128 wide;

typedef struct {
    PyObject_HEAD
    Layout *layout;
    int64_t size, lb, extent, true_lb, true_extent, alignment;
    bool dense;
} TypeMap;

typedef struct {
    wide size, lb, ub, true_lb, true_ub;
    int64_t alignment; /* 0 until there is a block */
} bounds;

/* Copies of a type map, `stride` bytes apart from `offset` on. */
typedef struct {
    const TypeMap *map;
    int64_t count, stride, offset;
} block;

static PyObject *type_refusals;

static wide least(wide a, wide b) { return a < b ? a : b; }
static wide most(wide a, wide b) { return a > b ? a : b; }
static wide magnitude(wide a) { return most(a, -a); }
static bool fits(wide a) { return a == (int64_t)a; }

/* Either one of the counts is negative, or some number is too large. */
static PyObject *refuse(PyObject *counts)
{
    return raise_object(PyObject_CallOneArg(type_refusals, counts ? counts : Py_None));
}

static void include(bounds *all, block one)
{
    const TypeMap *map = one.map;
    if (!one.count)
        return;
    wide last = (wide)(one.count - 1) * one.stride;
    wide low = one.offset + least(last, 0), high = one.offset + most(last, 0);
    wide lb = low + map->lb, ub = high + map->lb + map->extent;
    all->lb = all->alignment ? least(all->lb, lb) : lb;
    all->ub = all->alignment ? most(all->ub, ub) : ub;
    all->alignment = (int64_t)most(all->alignment, map->alignment);
    if (!map->size)
        return;
    lb = low + map->true_lb, ub = high + map->true_lb + map->true_extent;
    all->true_lb = all->size ? least(all->true_lb, lb) : lb;
    all->true_ub = all->size ? most(all->true_ub, ub) : ub;
    all->size += (wide)one.count * map->size;
}

static bool addressable(const bounds *all)
{
    return fits(all->size) && fits(all->lb) && fits(all->ub - all->lb) && fits(all->true_lb) &&
           fits(all->true_ub) && fits(all->true_ub - all->true_lb);
}

static bool is_one_run(const rd_layout *core) { return core->depth == 1 && core->run_count == 1; }

/* Such a block is the very same map, so that a struct of the two is not padded. */
static bool is_unchanged(block one) { return one.count == 1 && !one.offset; }

/* Takes over the layout, which may be NULL with an exception. */
static PyObject *typemap_of(const bounds *all, Layout *layout)
{
    TypeMap *self = layout ? PyObject_New(TypeMap, &TypeMapType) : NULL;
    if (!self) {
        Py_XDECREF(layout);
        return NULL;
    }
    self->layout = layout;
    self->size = (int64_t)all->size;
    self->lb = (int64_t)all->lb;
    self->extent = layout->core.axes->stride = (int64_t)(all->ub - all->lb);
    self->true_lb = (int64_t)all->true_lb;
    self->true_extent = (int64_t)(all->true_ub - all->true_lb);
    self->alignment = all->alignment ? all->alignment : 1;
    self->dense = !self->size || (is_one_run(&layout->core) && self->extent == self->size);
    rd_layout_measure(&layout->core); /* addressable bounds leave it nothing to refuse */
    return (PyObject *)self;
}

/* ---- One block: a longer run, a longer axis, or one more axis. Each axis at least doubles the
 * size, so there are fewer than RD_MAX_AXES. */

static Layout *layout_of_block(block one)
{
    if (!one.count || !one.map->size)
        return layout_new(1, 0);
    const rd_layout *old = &one.map->layout->core;
    bool longer_run = is_one_run(old) && one.stride == one.map->size;
    bool longer_axis =
        old->depth > 1 && one.stride == (wide)old->axes[1].count * old->axes[1].stride;
    bool new_axis = one.count > 1 && !longer_run && !longer_axis;
    Layout *layout = layout_new(old->depth + new_axis, old->run_count);
    if (!layout)
        return NULL;
    rd_axis *axes = layout->core.axes;
    for (int32_t i = 1; i < old->depth; i++)
        axes[i + new_axis] = old->axes[i];
    if (new_axis)
        axes[1] = (rd_axis){one.count, one.stride};
    else if (longer_axis)
        axes[1].count *= one.count;
    for (size_t i = 0; i < old->run_count; i++)
        layout->core.runs[i] = (rd_run){old->runs[i].offset + one.offset,
                                        old->runs[i].bytes * (longer_run ? one.count : 1), 0};
    return layout;
}

static PyObject *typemap_repeated(TypeMap *self, PyObject *const *args, Py_ssize_t count)
{
    LOCK_BINDING;
    block one = {self, 0, self->extent, 0};
    bounds all = {0};
    if (count < 1 || count > 3)
        return PyErr_BadArgument(), NULL;
    if (!read_integer(args[0], &one.count) || one.count < 0)
        return refuse(args[0]);
    if ((count > 1 && !read_integer(args[1], &one.stride)) ||
        (count > 2 && !read_integer(args[2], &one.offset)))
        return refuse(NULL);
    if (is_unchanged(one))
        return Py_NewRef(self);
    include(&all, one);
    return addressable(&all) ? typemap_of(&all, layout_of_block(one)) : refuse(NULL);
}

static PyObject *typemap_resized(TypeMap *self, PyObject *const *args, Py_ssize_t count)
{
    LOCK_BINDING;
    block one = {self, 1, 0, 0};
    bounds all = {0};
    int64_t lb, extent;
    if (count != 2)
        return PyErr_BadArgument(), NULL;
    if (!read_integer(args[0], &lb) || !read_integer(args[1], &extent))
        return refuse(NULL);
    include(&all, one);
    all.lb = lb;
    all.ub = all.lb + extent;
    return typemap_of(&all, layout_of_block(one));
}

/* ---- Several blocks: a list of all their runs. Offsets are summed modulo 2^64, which is exact
 * since the bounds are addressable. */

static void add_run(rd_layout *into, uint64_t offset, size_t bytes)
{
    rd_run *next = into->runs + into->run_count;
    if (into->run_count && (uint64_t)next[-1].offset + next[-1].bytes == offset)
        next[-1].bytes += bytes;
    else
        into->runs[into->run_count++] = (rd_run){(int64_t)offset, bytes, 0};
}

/* The runs of `old` along one axis, and along all of its own from `inner` on. */
static void add_runs(rd_layout *into, const rd_layout *old, rd_axis along, int32_t inner,
                     uint64_t origin)
{
    for (int64_t turn = 0; turn < along.count; turn++, origin += (uint64_t)along.stride)
        if (inner < old->depth)
            add_runs(into, old, old->axes[inner], inner + 1, origin);
        else
            for (const rd_run *run = old->runs; run < old->runs + old->run_count; run++)
                add_run(into, origin + (uint64_t)run->offset, run->bytes);
}

/* None of the blocks is empty. */
static Layout *layout_of_blocks(const block *blocks, size_t count)
{
    size_t runs = 0;
    for (const block *one = blocks; one < blocks + count; one++) {
        const rd_layout *old = &one->map->layout->core;
        runs += one->map->dense ? 1 : old->size / old->pattern * old->run_count * one->count;
    }
    Layout *layout = runs >> 48 ? (Layout *)PyErr_NoMemory() : layout_new(1, runs);
    if (!layout)
        return NULL;
    layout->core.run_count = 0;
    for (const block *one = blocks; one < blocks + count; one++) {
        const TypeMap *map = one->map;
        if (map->dense)
            add_run(&layout->core, (uint64_t)one->offset + map->true_lb, one->count * map->size);
        else
            add_runs(&layout->core, &map->layout->core, (rd_axis){one->count, one->stride}, 1,
                     (uint64_t)one->offset);
    }
    return layout;
}

/* `args` are those of `placed`, and `blocks` has room for them. */
static PyObject *place(PyObject *const *args, int64_t unit, block *blocks)
{
    bounds all = {0};
    size_t filled = 0;
    wide farthest = 0, length = 0;
    bool mixed = false;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(args[1]); i++) {
        TypeMap *map = (TypeMap *)PyList_GET_ITEM(args[0], i);
        if (!Py_IS_TYPE(map, &TypeMapType))
            return PyErr_BadArgument(), NULL;
        block one = {map, 0, map->extent, 0};
        if (!read_integer(PyList_GET_ITEM(args[1], i), &one.count) || one.count < 0 ||
            !read_integer(PyList_GET_ITEM(args[2], i), &one.offset) ||
            __builtin_mul_overflow(one.offset, unit, &one.offset))
            return refuse(args[1]);
        farthest = most(farthest, magnitude(one.offset));
        length += one.count * most(magnitude(map->extent), map->size);
        if ((farthest + length) >> 62)
            return refuse(args[1]);
        mixed |= (PyObject *)map != PyList_GET_ITEM(args[0], 0);
        include(&all, one);
        if (one.count && map->size)
            blocks[filled++] = one;
    }
    if (!mixed && filled == 1 && is_unchanged(*blocks))
        return Py_NewRef((PyObject *)blocks->map);
    if (mixed && all.alignment)
        all.ub += (all.lb - all.ub) & (all.alignment - 1);
    if (!addressable(&all))
        return refuse(NULL);
    return typemap_of(&all,
                      filled == 1 ? layout_of_block(*blocks) : layout_of_blocks(blocks, filled));
}

static PyObject *placed(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    LOCK_BINDING;
    int64_t unit;
    if (count != 4 || !read_integer(args[3], &unit))
        return PyErr_BadArgument(), NULL;
    for (int i = 0; i < 3; i++)
        if (!PyList_Check(args[i]) || PyList_GET_SIZE(args[i]) != PyList_GET_SIZE(args[0]))
            return PyErr_BadArgument(), NULL;
    block *blocks = PyMem_New(block, PyList_GET_SIZE(args[0]));
    PyObject *made = blocks ? place(args, unit, blocks) : PyErr_NoMemory();
    PyMem_Free(blocks);
    return made;
}

/* ---- For Python */

static PyObject *whole_numbers(PyObject *Py_UNUSED(module), PyObject *values)
{
    LOCK_BINDING;
    PyObject *list = PySequence_List(values);
    for (Py_ssize_t i = 0; list && i < PyList_GET_SIZE(list); i++) {
        if (PyLong_CheckExact(PyList_GET_ITEM(list, i)))
            continue;
        PyObject *number = PyNumber_Index(PyList_GET_ITEM(list, i));
        if (!number || PyList_SetItem(list, i, number) < 0)
            Py_CLEAR(list);
    }
    return list;
}

/* As mpi4py reads an argument that is an int in C: it takes a float and NumPy's bool too. */
static PyObject *as_int(PyObject *Py_UNUSED(module), PyObject *value)
{
    LOCK_BINDING;
    const PyNumberMethods *number = Py_TYPE(value)->tp_as_number;
    return number && number->nb_int ? PyNumber_Long(value) : PyNumber_Index(value);
}

static PyObject *word_type_refusals(PyObject *Py_UNUSED(module), PyObject *function)
{
    LOCK_BINDING;
    Py_XSETREF(type_refusals, Py_NewRef(function));
    Py_RETURN_NONE;
}

PyMethodDef typemap_functions[] = {
    {"placed", METHOD(placed), METH_FASTCALL, NULL},
    {"as_int", as_int, METH_O, NULL},
    {"whole_numbers", whole_numbers, METH_O, NULL},
    {"word_type_refusals", word_type_refusals, METH_O, NULL},
    {0},
};

static PyObject *typemap_new(PyTypeObject *Py_UNUSED(type), PyObject *args,
                             PyObject *Py_UNUSED(keywords))
{
    LOCK_BINDING;
    Py_ssize_t size, alignment;
    if (!PyArg_ParseTuple(args, "nn", &size, &alignment))
        return NULL;
    if (size < 1 || alignment < 1 || alignment & (alignment - 1) || !type_refusals)
        return PyErr_BadArgument(), NULL;
    Layout *layout = layout_new(1, 1);
    if (layout)
        *layout->core.runs = (rd_run){0, (size_t)size, 0};
    return typemap_of(&(bounds){size, 0, size, 0, size, alignment}, layout);
}

static void typemap_dealloc(TypeMap *self)
{
    Py_DECREF(self->layout);
    PyObject_Free(self);
}

static PyMethodDef typemap_methods[] = {
    {"repeated", METHOD(typemap_repeated), METH_FASTCALL, NULL},
    {"resized", METHOD(typemap_resized), METH_FASTCALL, NULL},
    {0},
};

static PyMemberDef typemap_members[] = {
    {"layout", T_OBJECT_EX, offsetof(TypeMap, layout), READONLY, NULL},
    {"size", T_LONGLONG, offsetof(TypeMap, size), READONLY, NULL},
    {"lb", T_LONGLONG, offsetof(TypeMap, lb), READONLY, NULL},
    {"extent", T_LONGLONG, offsetof(TypeMap, extent), READONLY, NULL},
    {"true_lb", T_LONGLONG, offsetof(TypeMap, true_lb), READONLY, NULL},
    {"true_extent", T_LONGLONG, offsetof(TypeMap, true_extent), READONLY, NULL},
    {"alignment", T_LONGLONG, offsetof(TypeMap, alignment), READONLY, NULL},
    {"dense", T_BOOL, offsetof(TypeMap, dense), READONLY, NULL},
    {0},
};

PyTypeObject TypeMapType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.TypeMap",
    .tp_basicsize = sizeof(TypeMap),
    .tp_new = typemap_new,
    .tp_dealloc = (destructor)typemap_dealloc,
    .tp_methods = typemap_methods,
    .tp_members = typemap_members,
};
