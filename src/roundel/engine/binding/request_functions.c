/* What the runtime and the front ends may do with a request. These are functions and not methods,
 * so that each front end chooses what its own requests show. */
#include "request.h"

static Request *checked(PyObject *object)
{
    if (PyObject_TypeCheck(object, &RequestType) && ((Request *)object)->context)
        return (Request *)object;
    return (Request *)PyErr_Format(PyExc_TypeError, "expected requests, but got %s",
                                   Py_TYPE(object)->tp_name);
}

static PyObject *wait_any(PyObject *Py_UNUSED(module), PyObject *args)
{
    LOCK_BINDING;
    PyObject *requests, *timeout;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &requests, &timeout))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(requests);
    for (Py_ssize_t i = 0; i < count; i++)
        if (!checked(PyTuple_GET_ITEM(requests, i)))
            return NULL;
    if (!count)
        return PyErr_BadArgument(), NULL;
    Py_ssize_t index = await_any((Request **)&PyTuple_GET_ITEM(requests, 0), count, timeout);
    return index == WAIT_FAILED ? NULL : index < 0 ? Py_NewRef(Py_None) : PyLong_FromSsize_t(index);
}

static PyObject *abort_request(PyObject *Py_UNUSED(module), PyObject *args)
{
    LOCK_BINDING;
    Request *self;
    PyObject *error = Py_None;
    int code, rank = -1;
    const char *text;
    if (!PyArg_ParseTuple(args, "O!iy|iO", &RequestType, &self, &code, &text, &rank, &error))
        return NULL;
    if (error != Py_None && self->active)
        Py_XSETREF(self->error, Py_NewRef(error));
    request_abort(self, code, text, rank);
    Py_RETURN_NONE;
}

static bool apply_if_running(Request *self, bool (*function)(rd_op *))
{
    if (!runs_itself(self) || inherited(engine_of(self)))
        return false;
    rd_lock(engine_of(self)->core);
    bool done = runs_itself(self) && function(self->op);
    rd_unlock(engine_of(self)->core);
    return done;
}

static bool cancel_op(rd_op *op)
{
    if (op->program || !(op->tasks->state == RD_POSTED || op->tasks->state == RD_BLOCKED))
        return false;
    rd_fault fault = rd_fault_of(RD_CANCELLED, op->context->engine->rank);
    rd_op_fail(op, &fault);
    return true;
}

bool request_cancel(Request *self)
{
    bool done = apply_if_running(self, cancel_op);
    self->cancelled |= done;
    return done;
}

static PyObject *cancel(PyObject *Py_UNUSED(module), PyObject *object)
{
    LOCK_BINDING;
    return checked(object) ? PyBool_FromLong(request_cancel((Request *)object)) : NULL;
}

static PyObject *abandon(PyObject *Py_UNUSED(module), PyObject *object)
{
    LOCK_BINDING;
    Request *self = checked(object);
    return self ? PyBool_FromLong(self->recipe->mode == BLOCKING ||
                                  apply_if_running(self, cancel_op))
                : NULL;
}

static bool release_op(rd_op *op)
{
    if (op->flags & RD_GATED)
        rd_op_release(op);
    return true;
}

static PyObject *release(PyObject *Py_UNUSED(module), PyObject *object)
{
    LOCK_BINDING;
    return checked(object) ? PyBool_FromLong(apply_if_running((Request *)object, release_op))
                           : NULL;
}

static PyObject *detach(PyObject *Py_UNUSED(module), PyObject *object)
{
    LOCK_BINDING;
    bool done = true;
    for (Request *part = checked(object); part; part = part->partner) {
        part->let_go = true;
        done &= apply_if_running(part, rd_op_detach) || !runs_itself(part);
    }
    return PyErr_Occurred() ? NULL : PyBool_FromLong(done);
}

static PyObject *when_ended(PyObject *Py_UNUSED(module), PyObject *args)
{
    LOCK_BINDING;
    Request *self;
    PyObject *callback;
    if (!PyArg_ParseTuple(args, "O!O", &RequestType, &self, &callback))
        return NULL;
    if (self->partner)
        return PyErr_BadArgument(), NULL;
    if (!self->callbacks && !(self->callbacks = PyList_New(0)))
        return NULL;
    if (!watch(self))
        return PyObject_CallOneArg(callback, (PyObject *)self);
    if (PyList_Append(self->callbacks, callback) < 0)
        return NULL;
    rd_nudge(engine_of(self)->core);
    Py_RETURN_NONE;
}

static PyObject *fault_of(PyObject *Py_UNUSED(module), PyObject *object)
{
    LOCK_BINDING;
    Request *self = checked(object);
    rd_op *op = self ? self->op : NULL;
    if (!op || !op->failed)
        return self ? Py_NewRef(Py_None) : NULL;
    rd_lock(engine_of(self)->core);
    rd_fault fault = op->fault ? *op->fault : rd_fault_of(RD_EXHAUSTED, op->context->engine->rank);
    op->context->reported |= op->program != NULL;
    rd_unlock(engine_of(self)->core);
    return fault_to_tuple(&fault);
}

static PyObject *call_of(PyObject *Py_UNUSED(module), PyObject *object)
{
    LOCK_BINDING;
    const rd_op *op = checked(object) ? ((Request *)object)->op : NULL;
    if (!op)
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    return Py_BuildValue("y#KKKiii", op->signature->text, (Py_ssize_t)RD_TEXT,
                         (unsigned long long)(op->program ? op->extent : op->bytes),
                         (unsigned long long)op->number, (unsigned long long)op->run,
                         op->program ? -1 : op->message.kind, op->message.peer,
                         op->message.ordinal);
}

static PyObject *status_of(PyObject *Py_UNUSED(module), PyObject *object)
{
    LOCK_BINDING;
    const Request *self = checked(object);
    return self ? Py_BuildValue("iinO", self->source, self->tag, (Py_ssize_t)self->received,
                                self->cancelled ? Py_True : Py_False)
                : NULL;
}

static PyObject *running(PyObject *Py_UNUSED(module), PyObject *object)
{
    LOCK_BINDING;
    return checked(object) ? PyBool_FromLong(is_running((Request *)object)) : NULL;
}

static PyObject *active(PyObject *Py_UNUSED(module), PyObject *object)
{
    LOCK_BINDING;
    return checked(object) ? PyBool_FromLong(((Request *)object)->active) : NULL;
}

PyMethodDef request_functions[] = {
    {"wait_any", wait_any, METH_VARARGS, NULL},
    {"abort", abort_request, METH_VARARGS, NULL},
    {"cancel", cancel, METH_O, NULL},
    {"release", release, METH_O, NULL},
    {"detach", detach, METH_O, NULL},
    {"when_ended", when_ended, METH_VARARGS, NULL},
    {"fault_of", fault_of, METH_O, NULL},
    {"call_of", call_of, METH_O, NULL},
    {"status_of", status_of, METH_O, NULL},
    {"is_running", running, METH_O, NULL},
    {"is_active", active, METH_O, NULL},
    {"abandon", abandon, METH_O, NULL},
    {0},
};
