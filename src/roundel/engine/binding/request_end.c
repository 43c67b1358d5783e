/* Turn an operation that has ended into a result or an exception. */
#include "request.h"

void take_status(Request *self)
{
    rd_op *op = self->op;
    if (op->program || op->message.kind != RD_RECV || op->failed)
        return;
    self->source = op->source - self->recipe->first_partner;
    self->tag = op->tag;
    self->received = op->received;
    self->allocated = op->allocated;
    op->allocated = NULL;
}

static PyObject *load_each(PyObject *codec, PyObject *pickles)
{
    PyObject *values = PyList_New(PyTuple_GET_SIZE(pickles));
    for (Py_ssize_t i = 0; values && i < PyTuple_GET_SIZE(pickles); i++) {
        PyObject *value = load_value(codec, PyTuple_GET_ITEM(pickles, i));
        if (value)
            PyList_SET_ITEM(values, i, value);
        else
            Py_CLEAR(values);
    }
    return values;
}

static PyObject *first_result(Request *self)
{
    const Recipe *recipe = self->recipe;
    PyObject *target = self->target;
    if (recipe->result == GIVES_NOTHING || !target)
        Py_RETURN_NONE;
    if (recipe->result < GIVES_VALUE || recipe->result == GIVES_BLOCKS)
        return Py_NewRef(target);
    if (recipe->result >= GIVES_ARRAY)
        return result_by_form(self);
    if (!recipe->planner)
        return load_message(recipe->codec, &self->allocated, self->received);
    if (!PyTuple_CheckExact(target)) /* the root's own pickle */
        return load_value(recipe->codec, target);
    return recipe->result == GIVES_VALUES ? load_each(recipe->codec, target)
                                          : load_value(recipe->codec, PyTuple_GET_ITEM(target, 0));
}

/* A record's scalar is a view, and a persistent request would overwrite it in its next run. */
static PyObject *as_scalar(PyObject *result)
{
    PyArrayObject *array = (PyArrayObject *)result;
    if (PyArray_CheckExact(result) && PyArray_TYPE(array) == NPY_VOID)
        Py_SETREF(array, (PyArrayObject *)PyArray_NewCopy(array, NPY_CORDER));
    return PyArray_Return(array);
}

/* The caller may change them, and a persistent request needs them again. */
static PyObject *counts_for_caller(const Request *self)
{
    if (self->extra && self->recipe->mode == PERSISTENT)
        return PyArray_NewCopy((PyArrayObject *)self->extra, NPY_CORDER);
    return Py_NewRef(self->extra ? self->extra : Py_None);
}

static PyObject *final_result(Request *self)
{
    const Recipe *recipe = self->recipe;
    if (self->staged && self->staged->is_output)
        move_staged(self->staged);
    if (!self->target) /* the send of a pair */
        Py_RETURN_NONE;
    PyObject *result = first_result(self);
    if (result && self->after)
        Py_SETREF(result, PyObject_CallFunctionObjArgs(self->after, self->context, result, NULL));
    for (Py_ssize_t i = 0; result && i < PyTuple_GET_SIZE(recipe->after); i++)
        Py_SETREF(result, PyObject_CallOneArg(PyTuple_GET_ITEM(recipe->after, i), result));
    if (result && recipe->gives_counts)
        Py_SETREF(result, Py_BuildValue("ON", result, counts_for_caller(self)));
    return result && recipe->result == GIVES_SCALAR ? as_scalar(result) : result;
}

/* For a function that nobody called, and so nobody can catch an error from. */
static void report_unraisable(PyObject *done, PyObject *function)
{
    if (!done && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
        PyErr_Clear();
        PyErr_SetInterrupt(); /* it is meant for the program */
    } else if (!done) {
        PyErr_WriteUnraisable(function);
    }
    Py_XDECREF(done);
}

static void trace(Request *self)
{
    PyObject *tracer = engine_of(self)->tracer;
    report_unraisable(PyObject_CallFunction(tracer, "OLLL", self, (long long)self->began,
                                            (long long)self->waited_from, (long long)rd_now()),
                      tracer);
}

PyObject *translated(Request *self, PyObject *error)
{
    if (self->recipe->errors)
        Py_SETREF(error, PyObject_CallFunctionObjArgs(self->recipe->errors, error, self, NULL));
    return error ? error : take_exception();
}

/* An error that is there already, such as an operator's, comes before the engine's. */
static void note_failure(Request *self)
{
    PyObject *error = PyObject_CallMethod(engine_of(self)->supervisor, "failure", "O", self);
    error = error ? translated(self, error) : take_exception();
    if (self->error || error == Py_None)
        Py_DECREF(error);
    else
        self->error = error;
}

/* The supervisor warns, or raises the request's error. */
static void judge_remark(Request *self)
{
    const rd_op *op = self->op;
    PyObject *done = PyObject_CallMethod(engine_of(self)->supervisor, "remarked", "OHHiO", self,
                                         op->remarks.expected, op->remarks.heard, op->remarks.from,
                                         op->failed ? Py_True : Py_False);
    if (!done)
        self->error = translated(self, take_exception());
    Py_XDECREF(done);
    if (self->error == Py_None)
        Py_CLEAR(self->error);
}

static void note_outcome(Request *self, bool failed)
{
    if (self->began && self->op)
        trace(self);
    Py_CLEAR(self->result);
    if (self->op && self->op->remarks.heard && !self->error && !engine_of(self)->ended)
        judge_remark(self);
    if (failed && !self->cancelled)
        note_failure(self);
    else if (!failed && !self->error && !(self->result = final_result(self)))
        self->error = take_exception();
}

bool watch(Request *self)
{
    if (self->watched || !runs_itself(self))
        return self->watched;
    rd_engine *core = engine_of(self)->core;
    rd_lock(core);
    if ((self->watched = runs_itself(self)))
        self->op->flags |= RD_REPORTS;
    rd_unlock(core);
    if (self->watched) {
        engine_of(self)->watched++;
        Py_INCREF(self);
    }
    return self->watched;
}

/* The caller has a reference of its own. */
static void end_watch(Request *self)
{
    PyObject *callbacks = self->callbacks;
    self->callbacks = NULL;
    self->watched = false;
    engine_of(self)->watched--;
    for (Py_ssize_t i = 0; callbacks && i < PyList_GET_SIZE(callbacks); i++) {
        PyObject *callback = PyList_GET_ITEM(callbacks, i);
        report_unraisable(PyObject_CallOneArg(callback, (PyObject *)self), callback);
    }
    Py_XDECREF(callbacks);
    Py_DECREF(self);
}

static void let_memory_go(Request *self)
{
    drop_op(self);
    PyMem_RawFree(self->staged);
    self->staged = NULL;
    for (int i = 0; i < 4; i++)
        Py_CLEAR(self->held[i]);
    Py_CLEAR(self->target);
}

void conclude(Request *self)
{
    if (!self->active)
        return;
    self->active = false;
    bool failed = self->op && self->op->failed;
    int code = failed && self->op->fault ? self->op->fault->code : 0;
    self->deserted = code == RD_GONE || code == RD_CLOSED || code == RD_CANCELLED;
    if (self->op) {
        take_status(self);
        rd_op_reattach(self->op);
        self->op->flags &= ~(uint32_t)RD_REPORTS;
    }
    self->waiters++; /* the Python code below must not free the operation */
    self->concluder = PyThread_get_thread_ident();
    if (self->partner) {
        conclude(self->partner);
        self->deserted |= self->partner->deserted;
        if (self->partner->error && !self->error)
            self->error = Py_NewRef(self->partner->error);
    }
    note_outcome(self, failed);
    self->concluder = 0;
    self->waiters--;
    if (self->recipe->mode != PERSISTENT)
        let_memory_go(self);
    if (self->watched)
        end_watch(self);
}

/* Nobody is told how it failed, so a disagreement in it is still reported at exit. */
void conclude_unseen(Request *self)
{
    Py_CLEAR(self->partner); /* which then looks after itself */
    if (!self->op || (!self->op->failed && !self->let_go)) {
        conclude(self);
        return;
    }
    self->active = false;
    if (self->began)
        trace(self);
    if (self->watched)
        end_watch(self);
}

PyObject *outcome_of(Request *self)
{
    conclude(self);
    while (self->concluder && self->concluder != PyThread_get_thread_ident() &&
           !inherited(engine_of(self)))
        let_others_run();
    if (engine_of(self)->watched)
        attend_to_ended(engine_of(self));
    if (self->error && self->deserted) {
        PyObject *done = PyObject_CallMethod(engine_of(self)->supervisor, "desertion", NULL);
        if (!done)
            return NULL;
        Py_DECREF(done);
    }
    if (self->error)
        return raise_object(Py_NewRef(self->error));
    return Py_NewRef(self->result ? self->result : Py_None);
}
