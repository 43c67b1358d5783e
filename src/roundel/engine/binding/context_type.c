/* A communicator's handle on its context, and point-to-point messages. */
#include "binding.h"

bool context_usable(Context *self)
{
    if (self->engine && !engine_usable(self->engine))
        return false;
    return self->core || raise_status(RD_CLOSED_CONTEXT);
}

static int context_init(Context *self, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    Engine *engine;
    unsigned long long id;
    const char *packed;
    Py_ssize_t bytes;
    int rank;
    if (!PyArg_ParseTuple(args, "O!Ky#i", &EngineType, &engine, &id, &packed, &bytes, &rank) ||
        !engine_usable(engine))
        return -1;
    const int32_t *members = (const int32_t *)packed;
    int32_t size = (int32_t)(bytes / 4);
    bool valid = !self->engine && rank >= 0 && rank < size && members[rank] == engine->core->rank;
    for (int32_t i = 0; i < size; i++)
        valid &= members[i] >= 0 && members[i] < engine->core->size;
    if (!valid)
        return PyErr_BadArgument(), -1;
    self->engine = (Engine *)Py_NewRef(engine);
    rd_lock(engine->core);
    self->core = rd_context_open(engine->core, id, members, size, rank);
    rd_unlock(engine->core);
    return self->core ? 0 : (PyErr_NoMemory(), -1);
}

static PyObject *context_release(Context *self, PyObject *Py_UNUSED(ignored))
{
    if (self->core && !inherited(self->engine)) {
        rd_lock(self->engine->core);
        rd_context_release(self->core);
        rd_unlock(self->engine->core);
    }
    self->core = NULL;
    Py_RETURN_NONE;
}

static void context_dealloc(Context *self)
{
    Py_DECREF(context_release(self, NULL));
    Py_XDECREF(self->engine);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *context_break_off(Context *self, PyObject *args)
{
    int code, rank;
    if (!PyArg_ParseTuple(args, "ii", &code, &rank) || !context_usable(self))
        return NULL;
    rd_fault fault = rd_fault_of(code, rank);
    rd_lock(self->engine->core);
    rd_context_break(self->core, self->core->upcoming, &fault, true);
    self->core->reported = true;
    rd_unlock(self->engine->core);
    Py_RETURN_NONE;
}

static PyObject *context_message(Context *self, PyObject *args)
{
    PyObject *arrays, *result, *before, *after;
    Plan *plan;
    int mode, kind, peer, tag, flags;
    if (!PyArg_ParseTuple(args, "iO!iO!iiiOOO", &mode, &PlanType, &plan, &kind, &PyTuple_Type,
                          &arrays, &peer, &tag, &flags, &result, &before, &after) ||
        !context_usable(self))
        return NULL;
    int32_t count = (int32_t)PyTuple_GET_SIZE(arrays);
    int lowest = kind == RD_RECV ? RD_ANY : 0;
    if (mode < 0 || mode >= MODES || (kind != RD_SEND && kind != RD_RECV) || peer < lowest ||
        tag < lowest || (flags & RD_ALLOCATES && (count || mode == PERSISTENT)))
        return PyErr_BadArgument(), NULL;
    rd_op *op = rd_op_new_message(kind, peer, tag, flags & RD_ALLOCATES ? 1 : count);
    Request *request = request_new(self, plan, op, mode);
    if (!request)
        return NULL;
    op->flags |= (uint32_t)flags & (RD_SYNCHRONOUS | RD_MAY_BE_SHORT | RD_ALLOCATES | RD_PEEKS);
    request->arrays[0] = Py_NewRef(arrays);
    request->result = Py_NewRef(result);
    request->before = before == Py_None ? NULL : Py_NewRef(before);
    request->after = after == Py_None ? NULL : Py_NewRef(after);
    if (flags & RD_ALLOCATES)
        op->blocks[0] = (rd_piece){0};
    enum rd_status status = RD_OK;
    for (int32_t i = 0; i < count; i++)
        if (!piece_of_array(PyTuple_GET_ITEM(arrays, i), kind == RD_RECV, &op->blocks[i]))
            status = RD_BAD_BLOCKS;
    if (status == RD_OK && (status = rd_op_bind(op)) == RD_OK) {
        op->extent = op->bytes;
        return request_launch(request, mode);
    }
    Py_DECREF(request);
    return raise_status(status);
}

static PyObject *get_upcoming(Context *self, void *Py_UNUSED(closure))
{
    return context_usable(self) ? PyLong_FromUnsignedLongLong(self->core->upcoming) : NULL;
}

static PyMethodDef context_methods[] = {
    {"release", METHOD(context_release), METH_NOARGS, NULL},
    {"break_off", METHOD(context_break_off), METH_VARARGS, NULL},
    {"message", METHOD(context_message), METH_VARARGS, NULL},
    {0},
};

static PyGetSetDef context_attributes[] = {{"upcoming", (getter)get_upcoming, NULL, NULL, NULL},
                                           {0}};

PyTypeObject ContextType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.Context",
    .tp_basicsize = sizeof(Context),
    .tp_flags = Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)context_init,
    .tp_dealloc = (destructor)context_dealloc,
    .tp_methods = context_methods,
    .tp_getset = context_attributes,
};
