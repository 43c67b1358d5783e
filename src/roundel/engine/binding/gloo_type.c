/* An engine's route through Gloo. compat/pytorch/carrier.py makes it, and carries its frames. */
#include "binding.h"

#include "../routes/gloo/route.h"

typedef struct {
    PyObject_HEAD
    Engine *engine;
    Py_buffer frames;
    rd_gloo_route *core;
} GlooRoute;

static bool holds_frames(const Py_buffer *buffer, size_t count, const Engine *engine)
{
    if ((uintptr_t)buffer->buf % _Alignof(rd_gloo_frame) ||
        (size_t)buffer->len != count * rd_gloo_frame_bytes(engine->core->size))
        return PyErr_BadArgument(), false;
    return true;
}

static bool leads_to(const GlooRoute *self, int rank)
{
    const rd_engine *engine = self->engine->core;
    if (inherited(self->engine))
        return raise_status(RD_FORKED), false;
    if (rank < 0 || rank >= engine->size || engine->links[rank].route != engine->network)
        return PyErr_BadArgument(), false;
    return true;
}

static PyObject *gloo_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    LOCK_BINDING;
    Engine *engine;
    PyObject *frames;
    if (!PyArg_ParseTuple(args, "O!O", &EngineType, &engine, &frames) || !engine_usable(engine))
        return NULL;
    if (engine->core->network)
        return PyErr_BadArgument(), NULL;
    GlooRoute *self = (GlooRoute *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->engine = (Engine *)Py_NewRef(engine);
    if (!PyObject_GetBuffer(frames, &self->frames, PyBUF_WRITABLE) &&
        holds_frames(&self->frames, 2 * (size_t)engine->core->size, engine) &&
        !(self->core = rd_gloo_open(engine->core, self->frames.buf)))
        PyErr_NoMemory();
    if (!self->core)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *gloo_take(GlooRoute *self, PyObject *args)
{
    LOCK_BINDING;
    int rank;
    if (!PyArg_ParseTuple(args, "i", &rank) || !leads_to(self, rank))
        return NULL;
    PyThreadState *state = PyEval_SaveThread();
    const rd_gloo_frame *frame = rd_gloo_take(self->core, rank);
    PyEval_RestoreThread(state);
    Py_ssize_t start = (const char *)frame - (const char *)self->frames.buf;
    return Py_BuildValue("nIN", start, frame->length, PyBool_FromLong(frame->is_last));
}

static PyObject *gloo_deliver(GlooRoute *self, PyObject *args)
{
    LOCK_BINDING;
    int rank;
    Py_buffer frame;
    if (!PyArg_ParseTuple(args, "iy*", &rank, &frame))
        return NULL;
    PyObject *result = NULL;
    if (leads_to(self, rank) && holds_frames(&frame, 1, self->engine)) {
        PyThreadState *state = PyEval_SaveThread();
        bool more = rd_gloo_deliver(self->core, rank, frame.buf);
        PyEval_RestoreThread(state);
        result = PyBool_FromLong(more);
    }
    PyBuffer_Release(&frame);
    return result;
}

static PyObject *gloo_hang_up(GlooRoute *self, PyObject *args)
{
    LOCK_BINDING;
    int rank;
    if (!PyArg_ParseTuple(args, "i", &rank) || !leads_to(self, rank))
        return NULL;
    rd_gloo_hang_up(self->core, rank);
    Py_RETURN_NONE;
}

static PyObject *gloo_frame_bytes(PyObject *Py_UNUSED(type), PyObject *args)
{
    LOCK_BINDING;
    int ranks;
    if (!PyArg_ParseTuple(args, "i", &ranks))
        return NULL;
    return PyLong_FromSize_t(rd_gloo_frame_bytes(ranks));
}

static void gloo_dealloc(GlooRoute *self)
{
    if (self->core && !inherited(self->engine))
        rd_gloo_free(self->core);
    PyBuffer_Release(&self->frames);
    Py_DECREF(self->engine);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef gloo_methods[] = {
    {"take", METHOD(gloo_take), METH_VARARGS, NULL},
    {"deliver", METHOD(gloo_deliver), METH_VARARGS, NULL},
    {"hang_up", METHOD(gloo_hang_up), METH_VARARGS, NULL},
    {"frame_bytes", gloo_frame_bytes, METH_VARARGS | METH_STATIC, NULL},
    {0},
};

PyTypeObject GlooRouteType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.GlooRoute",
    .tp_basicsize = sizeof(GlooRoute),
    .tp_new = gloo_new,
    .tp_dealloc = (destructor)gloo_dealloc,
    .tp_methods = gloo_methods,
};
