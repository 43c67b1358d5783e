/* Start requests, and get their outcome. */
#include "request.h"

PyObject *request_wait(Request *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords)
{
    LOCK_BINDING;
    Py_ssize_t named = keywords ? PyTuple_GET_SIZE(keywords) : 0;
    if (count + named > 1 ||
        (named && PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, 0), "timeout")))
        return PyErr_Format(PyExc_TypeError, "wait() takes one argument, timeout");
    if (!(count + named) || args[0] == Py_None)
        return await_one(self) ? outcome_of(self) : NULL;
    Py_ssize_t index = await_any(&self, 1, args[0]);
    if (index != WAIT_TIMED_OUT)
        return index == WAIT_FAILED ? NULL : outcome_of(self);
    PyObject *error =
        PyObject_CallMethod(engine_of(self)->supervisor, "time_out", "OO", self, *args);
    if (!error)
        return give_up(&self, 1), NULL;
    if (error != Py_None)
        return raise_object(error);
    Py_DECREF(error);
    return outcome_of(self);
}

PyObject *request_test(Request *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    Py_ssize_t index = await_any(&self, 1, Py_False);
    if (index < 0)
        return index == WAIT_FAILED ? NULL : Py_NewRef(Py_False);
    PyObject *result = outcome_of(self);
    Py_XDECREF(result);
    return result ? Py_NewRef(Py_True) : NULL;
}

static bool prepare_background(Engine *engine)
{
    if (engine->watched)
        attend_to_ended(engine);
    if (engine->has_thread)
        return true;
    PyObject *done = PyObject_CallMethod(engine->supervisor, "start_background", NULL);
    Py_XDECREF(done);
    return engine->has_thread = done != NULL;
}

static void prepare(Request *self)
{
    if (self->staged && !self->staged->is_output)
        move_staged(self->staged);
    if (engine_of(self)->tracer && (self->op->program || self->op->message.kind != RD_FENCE)) {
        self->began = rd_now();
        self->waited_from = self->recipe->mode == BLOCKING ? self->began : 0;
    }
}

/* Leaves the engine locked if it succeeds. A send that has gone out can't be taken back, so only
 * the first of a pair may be refused. */
static bool start(Request *self)
{
    rd_engine *core = engine_of(self)->core;
    Request *first = self->partner ? self->partner : self;
    prepare(self);
    if (first != self)
        prepare(first);
    rd_lock(core);
    if (!rd_op_launch(first->op)) {
        rd_unlock(core);
        return raise_status(RD_TOO_MANY_REQUESTS);
    }
    if (first != self) {
        if (!self->op->entered)
            rd_op_enter(self->op);
        rd_op_start(self->op);
    }
    first->active = self->active = self->outstanding = true;
    return true;
}

static bool start_in_background(Request *self)
{
    if (!start(self))
        return false;
    rd_hand_over(self->op);
    return true;
}

/* Whether it has gone well, and nothing is left but to return its target. */
static bool needs_no_conclusion(const Request *self)
{
    const Recipe *recipe = self->recipe;
    const Request *partner = self->partner;
    bool plain = recipe->result <= GIVES_TARGET && !PyTuple_GET_SIZE(recipe->after) && !self->after;
    return plain && !recipe->gives_counts && !self->op && !(partner && partner->op) &&
           !self->staged && !self->error && !engine_of(self)->watched;
}

static PyObject *run_blocking(Request *self)
{
    if (!start(self))
        return NULL;
    if (!hurry(self, true))
        return give_up(&self, 1), NULL;
    rd_unlock(engine_of(self)->core);
    if (needs_no_conclusion(self)) {
        (self->partner ? self->partner : self)->active = self->active = false;
        return Py_NewRef(self->recipe->result == GIVES_NOTHING ? Py_None : self->target);
    }
    return is_running(self) && await_any(&self, 1, Py_None) < 0 ? NULL : outcome_of(self);
}

PyObject *request_launch(Request *self, PyObject *status)
{
    int mode = self->recipe->mode;
    if (mode == BLOCKING) {
        PyObject *result = run_blocking(self);
        if (result && status != Py_None && !fill_status(status, self))
            Py_CLEAR(result);
        request_recycle(self);
        return result;
    }
    if (prepare_background(engine_of(self)) && context_usable(self->context)) {
        if (mode == PERSISTENT) {
            rd_lock(engine_of(self)->core);
            for (Request *part = self; part; part = part->partner)
                rd_op_enter(part->op);
            rd_unlock(engine_of(self)->core);
        }
        if (mode == PERSISTENT || start_in_background(self))
            return (PyObject *)self;
    }
    Py_DECREF(self);
    return NULL;
}

PyObject *request_try(Request *self, PyObject *timeout)
{
    PyObject *result = NULL;
    if (seconds_of(timeout) >= 0 && start(self)) {
        rd_unlock(engine_of(self)->core);
        if (await_any(&self, 1, timeout) != WAIT_FAILED) {
            request_cancel(self);
            result = outcome_of(self);
        }
    }
    Py_DECREF(self);
    return result;
}

static bool is_idle(const Request *self, bool closes)
{
    if (self->op && !self->active && !self->waiters)
        return true;
    return raise_object(refusal(self->op ? STILL_ACTIVE : CLOSED_REQUEST, closes, 0));
}

PyObject *repeatable_start(Request *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    if (!engine_usable(engine_of(self)) || !is_idle(self, false))
        return NULL;
    if (self->recipe->before) {
        PyObject *done = PyObject_CallNoArgs(self->recipe->before);
        Py_XDECREF(done);
        if (!done || !is_idle(self, false))
            return NULL;
    }
    for (Request *part = self; part; part = part->partner) {
        Py_CLEAR(part->error);
        part->let_go = part->cancelled = false;
    }
    self->source = self->source == NOBODY ? NOBODY : NO_SOURCE;
    self->tag = RD_ANY;
    self->received = 0;
    return start_in_background(self) ? Py_NewRef(self) : NULL;
}

PyObject *repeatable_close(Request *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    if (self->op && !is_idle(self, true))
        return NULL;
    Py_CLEAR(self->partner);
    drop_op(self);
    for (int i = 0; i < 4; i++)
        Py_CLEAR(self->held[i]);
    Py_RETURN_NONE;
}
