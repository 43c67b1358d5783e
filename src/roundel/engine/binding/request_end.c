/* Turn an operation that has ended into a result or an exception. */
#include "request.h"

static void free_capsule(PyObject *capsule) { free(PyCapsule_GetPointer(capsule, NULL)); }

static PyObject *take_allocated(rd_op *op)
{
    PyObject *owner = PyCapsule_New(op->allocated, NULL, free_capsule);
    if (!owner)
        return NULL;
    npy_intp bytes = (npy_intp)op->received;
    PyObject *array = PyArray_SimpleNewFromData(1, &bytes, NPY_UINT8, op->allocated);
    op->allocated = NULL;
    if (!array)
        Py_DECREF(owner);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, owner) < 0)
        Py_CLEAR(array);
    return array;
}

PyObject *take_exception(void)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback)
        PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

static PyObject *final_result(Request *self)
{
    rd_op *op = self->op;
    if (op->allocated)
        Py_XSETREF(self->result, take_allocated(op));
    if (self->unwraps)
        return PyArray_Return((PyArrayObject *)Py_NewRef(self->arrays[1]));
    if (!self->result || !self->after)
        return Py_XNewRef(self->result);
    return PyObject_CallOneArg(self->after, self->result);
}

static void trace(Request *self)
{
    PyObject *tracer = engine_of(self)->tracer;
    PyObject *done = PyObject_CallFunction(tracer, "OLLL", self, (long long)self->began,
                                           (long long)self->waited_from, (long long)rd_now());
    if (!done && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
        PyErr_Clear();
        PyErr_SetInterrupt(); /* it is meant for the program */
    } else if (!done) {
        PyErr_WriteUnraisable(tracer);
    }
    Py_XDECREF(done);
}

/* Deals with the end of a run, once. That leaves a result or an error. */
static void conclude(Request *self)
{
    rd_op *op = self->op;
    self->active = false;
    self->source = op->source;
    self->tag = op->tag;
    self->received = op->received;
    rd_op_reattach(op);
    self->waiters++; /* the Python code below must not free the operation */
    self->concluder = PyThread_get_thread_ident();
    if (self->began)
        trace(self);
    PyObject *outcome = op->failed
                            ? PyObject_CallMethod(engine_of(self)->supervisor, "failure", "O", self)
                            : final_result(self);
    self->waiters--;
    if (outcome && !op->failed)
        Py_XSETREF(self->result, outcome);
    else
        Py_XSETREF(self->error, outcome ? outcome : take_exception());
    self->concluder = 0;
    if (!(op->flags & RD_PERSISTENT)) {
        drop_op(self);
        Py_CLEAR(self->arrays[0]);
        Py_CLEAR(self->arrays[1]);
        Py_CLEAR(self->after);
    }
}

PyObject *outcome_of(Request *self)
{
    if (self->active)
        conclude(self);
    while (self->concluder && self->concluder != PyThread_get_thread_ident() &&
           !inherited(engine_of(self))) {
        Py_BEGIN_ALLOW_THREADS
        usleep(50);
        Py_END_ALLOW_THREADS
    }
    if (PyList_GET_SIZE(engine_of(self)->orphans))
        sweep_orphans(engine_of(self));
    if (!self->error || self->error == Py_None)
        return Py_NewRef(self->result && self->started ? self->result : Py_None);
    PyErr_SetObject((PyObject *)Py_TYPE(self->error), self->error);
    return NULL;
}

/* Nobody is told how an orphan failed, so a disagreement in one is still reported at exit. */
void conclude_unseen(Request *self)
{
    if (!self->op->failed && !self->let_go) {
        conclude(self);
        return;
    }
    self->active = false;
    if (self->began)
        trace(self);
}

void sweep_orphans(Engine *engine)
{
    PyObject *orphans = engine->orphans, *kept = PyList_New(0);
    if (!kept) {
        PyErr_Clear();
        return;
    }
    engine->orphans = kept;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(orphans); i++) {
        Request *orphan = (Request *)PyList_GET_ITEM(orphans, i);
        if (!is_running(orphan) && orphan->active)
            conclude_unseen(orphan);
        else if (orphan->active && PyList_Append(engine->orphans, (PyObject *)orphan) < 0)
            PyErr_Clear(), Py_INCREF(orphan); /* a leak is better than freeing what is in use */
    }
    engine->sweep_at = 2 * PyList_GET_SIZE(engine->orphans);
    Py_DECREF(orphans);
}
