/* Start requests and wait for them.
 *
 * What goes well and quickly is handled here. A wait that lasts goes to the supervisor. */
#include "request.h"

/* ---- Waiting */

/* However a wait ends in an exception, the operation must not outlive it. */
static PyObject *give_up(Request *self)
{
    PyObject *error = take_exception();
    request_abort(self, RD_GAVE_UP, Py_TYPE(error)->tp_name, -1);
    for (rd_op *op = self->op; is_running(self);) /* an operator or a route still has the arrays */
        if (!engine_wait(engine_of(self), &(rd_goal){&op, 1, rd_now() + RD_TICK, true}))
            PyErr_Clear();
    Py_XDECREF(PyObject_CallMethod(engine_of(self)->supervisor, "see_to_backlog", NULL));
    PyErr_Clear();
    PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_DECREF(error);
    return NULL;
}

/* The supervisor raises what ends the operation. It returns what only ends this wait. */
static bool wait_long(Request *self, PyObject *timeout, double seconds)
{
    Engine *engine = engine_of(self);
    rd_op *op = self->op;
    int64_t began = rd_now();
    int64_t most =
        seconds * 1e9 < (double)engine->first_wait ? (int64_t)(seconds * 1e9) : engine->first_wait;
    self->waiters++;
    PyObject *verdict =
        engine_wait(engine, &(rd_goal){&op, 1, began + most, false}) ? Py_NewRef(Py_None) : NULL;
    if (verdict && is_running(self))
        Py_SETREF(verdict, PyObject_CallMethod(engine->supervisor, "wait", "(O)Od", self, timeout,
                                               (double)(rd_now() - began) / 1e9));
    if (!verdict)
        give_up(self);
    else if (verdict != Py_None)
        PyErr_SetObject((PyObject *)Py_TYPE(verdict), verdict);
    self->waiters--;
    bool ended = verdict == Py_None;
    Py_XDECREF(verdict);
    return ended;
}

PyObject *request_wait(Request *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords)
{
    Py_ssize_t named = keywords ? PyTuple_GET_SIZE(keywords) : 0;
    if (count + named > 1 ||
        (named && PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, 0), "timeout")))
        return PyErr_Format(PyExc_TypeError, "wait() takes one argument, timeout");
    PyObject *timeout = count + named ? args[0] : Py_None;
    double seconds = timeout == Py_None ? INFINITY : PyFloat_AsDouble(timeout);
    if (!(seconds >= 0))
        return PyErr_Occurred() ? NULL : raise_status(RD_BAD_TIMEOUT);
    if (is_running(self)) {
        if (!engine_usable(engine_of(self)))
            return NULL;
        if (self->began && !self->waited_from)
            self->waited_from = rd_now();
        rd_lock(engine_of(self)->core);
        rd_hurry(self->op, timeout == Py_None);
        rd_unlock(engine_of(self)->core);
        if (is_running(self) && !wait_long(self, timeout, seconds))
            return NULL;
    }
    return outcome_of(self);
}

PyObject *request_test(Request *self, PyObject *Py_UNUSED(ignored))
{
    if (is_running(self)) {
        rd_op *op = self->op;
        self->waiters++;
        bool fine = engine_usable(engine_of(self)) &&
                    engine_wait(engine_of(self), &(rd_goal){&op, 1, 0, true});
        self->waiters--;
        if (!fine)
            return NULL;
        if (is_running(self))
            Py_RETURN_FALSE;
    }
    PyObject *result = outcome_of(self);
    Py_XDECREF(result);
    return result ? Py_NewRef(Py_True) : NULL;
}

/* ---- Starting */

static bool prepare_background(Engine *engine)
{
    if (PyList_GET_SIZE(engine->orphans) > engine->sweep_at)
        sweep_orphans(engine);
    if (engine->has_thread)
        return true;
    PyObject *done = PyObject_CallMethod(engine->supervisor, "start_background", NULL);
    Py_XDECREF(done);
    return engine->has_thread = done != NULL;
}

/* Leaves the engine locked if it succeeds. */
static bool start(Request *self)
{
    rd_engine *core = engine_of(self)->core;
    rd_op *op = self->op;
    if (engine_of(self)->tracer) {
        self->began = rd_now();
        self->waited_from = op->flags & RD_BACKGROUND ? 0 : self->began;
    }
    rd_lock(core);
    if (!rd_op_launch(op)) {
        rd_unlock(core);
        return raise_status(RD_TOO_MANY_REQUESTS);
    }
    self->active = self->started = true;
    return true;
}

static bool start_in_background(Request *self)
{
    if (!start(self))
        return false;
    rd_hand_over(self->op);
    return true;
}

static PyObject *run_blocking(Request *self)
{
    rd_engine *core = engine_of(self)->core;
    rd_op *op = self->op;
    if (!start(self))
        return NULL;
    rd_hurry(op, true);
    bool simple = op->program && !self->after && !self->unwraps && !self->began;
    if (simple && !rd_op_running(op) && !op->failed) { /* saves locking again */
        retire_op(self);
        self->active = false;
    }
    rd_unlock(core);
    return is_running(self) && !wait_long(self, Py_None, INFINITY) ? NULL : outcome_of(self);
}

PyObject *request_launch(Request *self, enum mode mode)
{
    if (mode == BLOCKING) {
        PyObject *result = run_blocking(self);
        request_recycle(self);
        return result;
    }
    if (prepare_background(engine_of(self)) && context_usable(self->context)) {
        if (mode == PERSISTENT) {
            rd_lock(engine_of(self)->core);
            rd_op_enter(self->op);
            rd_unlock(engine_of(self)->core);
        }
        if (mode == PERSISTENT || start_in_background(self))
            return (PyObject *)self;
    }
    Py_DECREF(self);
    return NULL;
}

/* Raises why a persistent request can't be started or closed now. */
static bool refuses(Request *self, const char *action)
{
    if (self->op && !self->active && !self->waiters)
        return false;
    Py_XDECREF(PyObject_CallMethod((PyObject *)self, "_refuse", "sO", action,
                                   self->op ? Py_False : Py_True));
    return true;
}

PyObject *repeatable_start(Request *self, PyObject *Py_UNUSED(ignored))
{
    if (!engine_usable(engine_of(self)) || refuses(self, "start"))
        return NULL;
    if (self->before) {
        PyObject *done = PyObject_CallNoArgs(self->before);
        Py_XDECREF(done);
        if (!done || refuses(self, "start"))
            return NULL;
    }
    Py_CLEAR(self->error);
    self->let_go = false;
    return start_in_background(self) ? Py_NewRef(self) : NULL;
}

PyObject *repeatable_close(Request *self, PyObject *Py_UNUSED(ignored))
{
    if (self->op && refuses(self, "close"))
        return NULL;
    drop_op(self);
    Py_CLEAR(self->arrays[0]);
    Py_CLEAR(self->before);
    Py_RETURN_NONE;
}
