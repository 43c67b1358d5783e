/* Layouts and buffers as Python makes them, for datatypes and for values in several parts. */
#include "buffer.h"

#include <structmember.h>

enum { WORTH_RELEASING = 64 << 10 };

Layout *layout_new(int32_t depth, size_t run_count)
{
    size_t words = ((size_t)depth * sizeof(rd_axis) + run_count * sizeof(rd_run)) / 8;
    Layout *self = PyObject_NewVar(Layout, &LayoutType, (Py_ssize_t)words);
    if (self) {
        rd_axis *axes = (rd_axis *)self->tables;
        self->core = (rd_layout){
            .depth = depth, .run_count = run_count, .axes = axes, .runs = (rd_run *)(axes + depth)};
    }
    return self;
}

static bool fill_layout(rd_layout *core, PyObject *loops, const char *runs)
{
    for (size_t i = 0; i < core->run_count; i++) {
        int64_t pair[2];
        memcpy(pair, runs + i * sizeof pair, sizeof pair);
        core->runs[i] = (rd_run){pair[0], (size_t)pair[1], 0};
    }
    for (int32_t i = 1; i < core->depth; i++) {
        long long count, stride;
        if (!PyArg_Parse(PyTuple_GET_ITEM(loops, i - 1), "(LL)", &count, &stride))
            return false;
        core->axes[i] = (rd_axis){count, stride};
    }
    return rd_layout_measure(core) || (PyErr_BadArgument(), false);
}

static PyObject *layout_from_python(PyTypeObject *Py_UNUSED(type), PyObject *args,
                                    PyObject *Py_UNUSED(keywords))
{
    LOCK_BINDING;
    long long extent;
    PyObject *loops;
    Py_buffer runs;
    if (!PyArg_ParseTuple(args, "LO!y*", &extent, &PyTuple_Type, &loops, &runs))
        return NULL;
    Layout *self = PyTuple_GET_SIZE(loops) < RD_MAX_AXES
                       ? layout_new((int32_t)PyTuple_GET_SIZE(loops) + 1, (size_t)runs.len / 16)
                       : (PyErr_BadArgument(), NULL);
    if (self) {
        self->core.axes->stride = extent;
        if (!fill_layout(&self->core, loops, runs.buf))
            Py_CLEAR(self);
    }
    PyBuffer_Release(&runs);
    return (PyObject *)self;
}

PyTypeObject LayoutType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.Layout",
    .tp_basicsize = sizeof(Layout),
    .tp_itemsize = sizeof(int64_t),
    .tp_new = layout_from_python,
};

static PyObject *buffer_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    LOCK_BINDING;
    PyObject *owner;
    Layout *layout;
    Py_ssize_t address, count, bytes;
    if (!PyArg_ParseTuple(args, "OnnO!", &owner, &address, &count, &LayoutType, &layout))
        return NULL;
    if (count < 0 || __builtin_mul_overflow(count, layout->core.size, &bytes))
        return PyErr_BadArgument(), NULL;
    Buffer *self = (Buffer *)type->tp_alloc(type, 0);
    if (self)
        *self = (Buffer){self->ob_base, Py_NewRef(owner), (Layout *)Py_NewRef(layout),
                         (char *)address, (size_t)count};
    return (PyObject *)self;
}

static void buffer_dealloc(Buffer *self)
{
    Py_DECREF(self->owner);
    Py_DECREF(self->layout);
    Py_TYPE(self)->tp_free(self);
}

static rd_piece whole(const Buffer *self)
{
    return piece_at(self->layout, self->address, self->count, self->layout->core.size);
}

static void move(const rd_piece *piece, char *packed, size_t bytes, bool unpacks)
{
    PyThreadState *saved = bytes >= WORTH_RELEASING ? PyEval_SaveThread() : NULL;
    if (unpacks)
        rd_unpack(piece, 0, packed, bytes);
    else
        rd_pack(piece, 0, packed, bytes);
    if (saved)
        PyEval_RestoreThread(saved);
}

static PyObject *buffer_packed(Buffer *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    rd_piece piece = whole(self);
    PyObject *copy = PyArray_SimpleNew(1, &(npy_intp){(npy_intp)piece.bytes}, NPY_UINT8);
    if (copy)
        move(&piece, PyArray_DATA((PyArrayObject *)copy), piece.bytes, false);
    return copy;
}

static PyObject *buffer_unpack(Buffer *self, PyObject *args)
{
    LOCK_BINDING;
    Py_buffer packed;
    if (!PyArg_ParseTuple(args, "y*", &packed))
        return NULL;
    rd_piece piece = whole(self);
    move(&piece, packed.buf, rd_min(piece.bytes, (size_t)packed.len), true);
    PyBuffer_Release(&packed);
    Py_RETURN_NONE;
}

static PyMethodDef buffer_methods[] = {
    {"packed", METHOD(buffer_packed), METH_NOARGS, NULL},
    {"unpack", METHOD(buffer_unpack), METH_VARARGS, NULL},
    {0},
};

static PyMemberDef buffer_members[] = {
    {"owner", T_OBJECT, offsetof(Buffer, owner), READONLY, NULL},
    {0},
};

PyTypeObject BufferType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.Buffer",
    .tp_basicsize = sizeof(Buffer),
    .tp_new = buffer_new,
    .tp_dealloc = (destructor)buffer_dealloc,
    .tp_methods = buffer_methods,
    .tp_members = buffer_members,
};
