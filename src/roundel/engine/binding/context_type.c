/* A communicator's handle on its context. */
#include "binding.h"

bool context_usable(Context *self)
{
    if (self->engine && !engine_usable(self->engine))
        return false;
    return self->core || raise_status(RD_CLOSED_CONTEXT);
}

static int context_init(Context *self, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    LOCK_BINDING;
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
    LOCK_BINDING;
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
    LOCK_BINDING;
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

static PyObject *get_upcoming(Context *self, void *Py_UNUSED(closure))
{
    LOCK_BINDING;
    return context_usable(self) ? PyLong_FromUnsignedLongLong(self->core->upcoming) : NULL;
}

static PyObject *get_is_broken(Context *self, void *Py_UNUSED(closure))
{
    LOCK_BINDING;
    if (!context_usable(self))
        return NULL;
    rd_lock(self->engine->core);
    bool is_broken = self->core->horizon != UINT64_MAX;
    rd_unlock(self->engine->core);
    return PyBool_FromLong(is_broken);
}

static PyMethodDef context_methods[] = {
    {"release", METHOD(context_release), METH_NOARGS, NULL},
    {"break_off", METHOD(context_break_off), METH_VARARGS, NULL},
    {0},
};

static PyGetSetDef context_attributes[] = {{"upcoming", (getter)get_upcoming, NULL, NULL, NULL},
                                           {"is_broken", (getter)get_is_broken, NULL, NULL, NULL},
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
