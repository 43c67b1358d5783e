/* A request owns an operation, and keeps alive all that the operation touches.
 *
 * What goes well and quickly is handled here. A wait that lasts and any failure go to the
 * supervisor, in Python. */
#include "binding.h"

#include <structmember.h>

enum { WORTH_A_NUDGE = 256 << 10 };

static Engine *engine_of(const Request *request) { return request->context->engine; }

static bool is_running(const Request *request) { return request->active && rd_op_running(request->op); }

Request *request_new(Context *context, Plan *plan, rd_op *op, enum mode mode)
{
    if (!op)
        return (Request *)PyErr_NoMemory();
    Py_INCREF(plan); /* first, as allocating can run the collector, and so any code */
    Request *self = (Request *)request_types[mode]->tp_alloc(request_types[mode], 0);
    if (!self || !context_usable(context)) {
        rd_op_discard(op);
        Py_DECREF(plan);
        Py_XDECREF(self);
        return NULL;
    }
    self->op = op;
    self->context = (Context *)Py_NewRef(context);
    self->plan = plan;
    op->context = context->core;
    op->owner = self;
    op->signature = &plan->signature;
    op->reducer = plan->reducer;
    op->grain = plan->grain;
    op->flags = (mode == PERSISTENT ? RD_PERSISTENT : 0) | (mode == BLOCKING ? 0 : RD_BACKGROUND);
    return self;
}

static void drop_op(Request *self)
{
    rd_op *op = self->op;
    if (!op || self->waiters)
        return;
    self->op = NULL;
    if (!op->entered) {
        rd_op_discard(op);
    } else if (!inherited(engine_of(self))) {
        rd_lock(engine_of(self)->core);
        rd_op_free(op);
        rd_unlock(engine_of(self)->core);
    }
}

void request_abort(Request *self, int code, const char *text, int rank)
{
    if (!is_running(self))
        return;
    rd_engine *core = engine_of(self)->core;
    rd_fault fault = rd_fault_of(code, rank < 0 ? core->rank : rank);
    fault.number = self->op->number;
    strncpy((char *)&fault + offsetof(rd_fault, texts), text, sizeof fault.texts - 1);
    rd_lock(core);
    rd_op_fail(self->op, &fault);
    rd_unlock(core);
}

/* ---- Ending */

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

static PyObject *take_exception(void)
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
    PyObject *outcome = op->failed
                            ? PyObject_CallMethod(engine_of(self)->supervisor, "failure", "O", self)
                            : final_result(self);
    self->waiters--;
    if (outcome && !op->failed)
        Py_XSETREF(self->result, outcome);
    else
        Py_XSETREF(self->error, outcome ? outcome : take_exception());
    if (!(op->flags & RD_PERSISTENT)) {
        drop_op(self);
        Py_CLEAR(self->arrays[0]);
        Py_CLEAR(self->arrays[1]);
        Py_CLEAR(self->after);
    }
}

static PyObject *outcome_of(Request *self)
{
    if (self->active)
        conclude(self);
    if (PyList_GET_SIZE(engine_of(self)->orphans))
        sweep_orphans(engine_of(self));
    if (!self->error || self->error == Py_None)
        return Py_NewRef(self->result ? self->result : Py_None);
    PyErr_SetObject((PyObject *)Py_TYPE(self->error), self->error);
    return NULL;
}

/* Nobody is told how an orphan failed, so a disagreement in one is still reported at exit. */
static void conclude_unseen(Request *self)
{
    if (self->op->failed)
        self->active = false;
    else
        conclude(self);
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

/* ---- Waiting */

/* However a wait ends in an exception, the operation must not outlive it. */
static PyObject *give_up(Request *self)
{
    PyObject *error = take_exception();
    request_abort(self, RD_GAVE_UP, Py_TYPE(error)->tp_name, -1);
    for (rd_op *op = self->op; is_running(self);) /* an operator or a route still has the arrays */
        if (!engine_wait(engine_of(self), &(rd_goal){&op, 1, rd_now() + RD_TICK, true}))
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
    int64_t most = seconds * 1e9 < (double)engine->first_wait ? (int64_t)(seconds * 1e9) : engine->first_wait;
    self->waiters++;
    PyObject *verdict = engine_wait(engine, &(rd_goal){&op, 1, began + most, false}) ? Py_NewRef(Py_None) : NULL;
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

static void hurry(rd_op *op, bool for_good)
{
    if (for_good && !op->program) {
        op->flags |= RD_AWAITED;
        if (op->context->leavers || op->context->engine->departed)
            rd_check_peers(op);
    }
    rd_hurry(op);
}

static PyObject *request_wait(Request *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords)
{
    Py_ssize_t named = keywords ? PyTuple_GET_SIZE(keywords) : 0;
    if (count + named > 1 || (named && PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, 0), "timeout")))
        return PyErr_Format(PyExc_TypeError, "wait() takes one argument, timeout");
    PyObject *timeout = count + named ? args[0] : Py_None;
    double seconds = timeout == Py_None ? INFINITY : PyFloat_AsDouble(timeout);
    if (!(seconds >= 0))
        return PyErr_Occurred() ? NULL : raise_status(RD_BAD_TIMEOUT);
    if (is_running(self)) {
        if (!engine_usable(engine_of(self)))
            return NULL;
        rd_lock(engine_of(self)->core);
        hurry(self->op, timeout == Py_None);
        rd_unlock(engine_of(self)->core);
        if (is_running(self) && !wait_long(self, timeout, seconds))
            return NULL;
    }
    return outcome_of(self);
}

static PyObject *request_test(Request *self, PyObject *Py_UNUSED(ignored))
{
    if (is_running(self)) {
        rd_op *op = self->op;
        self->waiters++;
        bool fine = engine_usable(engine_of(self)) && engine_wait(engine_of(self), &(rd_goal){&op, 1, 0, true});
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
    rd_lock(core);
    if (core->running_count >= RD_MAX_REQUESTS) {
        rd_unlock(core);
        return raise_status(RD_TOO_MANY_REQUESTS);
    }
    if (!op->entered)
        rd_op_enter(op);
    rd_attend(core);
    rd_op_start(op);
    self->active = true;
    return true;
}

static bool start_in_background(Request *self)
{
    rd_engine *core = engine_of(self)->core;
    if (!start(self))
        return false;
    core->handed++;
    bool nudge = self->op->bytes >= WORTH_A_NUDGE && !core->parked;
    rd_unlock(core);
    if (nudge)
        rd_nudge(core);
    return true;
}

static PyObject *run_blocking(Request *self)
{
    rd_engine *core = engine_of(self)->core;
    rd_op *op = self->op;
    if (!start(self))
        return NULL;
    hurry(op, true);
    bool simple = op->program && !self->after && !self->unwraps;
    if (simple && !rd_op_running(op) && !op->failed) { /* saves locking again */
        rd_op_free(op);
        self->op = NULL;
        self->active = false;
    }
    rd_unlock(core);
    return is_running(self) && !wait_long(self, Py_None, INFINITY) ? NULL : outcome_of(self);
}

PyObject *request_launch(Request *self, enum mode mode)
{
    PyObject *result = NULL;
    if (mode == BLOCKING) {
        result = run_blocking(self);
    } else if (prepare_background(engine_of(self)) && context_usable(self->context)) {
        if (mode == PERSISTENT) {
            rd_lock(engine_of(self)->core);
            rd_op_enter(self->op);
            rd_unlock(engine_of(self)->core);
        }
        if (mode == PERSISTENT || start_in_background(self))
            return (PyObject *)self;
    }
    Py_DECREF(self);
    return result;
}

/* Raises why a persistent request can't be started or closed now. */
static bool refuses(Request *self, const char *action)
{
    if (self->op && !self->active && !self->waiters)
        return false;
    Py_XDECREF(PyObject_CallMethod((PyObject *)self, "_refuse", "sO", action, self->op ? Py_False : Py_True));
    return true;
}

static PyObject *repeatable_start(Request *self, PyObject *Py_UNUSED(ignored))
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
    return start_in_background(self) ? Py_NewRef(self) : NULL;
}

static PyObject *repeatable_close(Request *self, PyObject *Py_UNUSED(ignored))
{
    if (self->op && refuses(self, "close"))
        return NULL;
    drop_op(self);
    Py_CLEAR(self->arrays[0]);
    Py_CLEAR(self->before);
    Py_RETURN_NONE;
}

/* ---- For the supervisor */

static PyObject *request_abort_method(Request *self, PyObject *args)
{
    int code, rank = -1;
    const char *text;
    if (!PyArg_ParseTuple(args, "iy|i", &code, &text, &rank))
        return NULL;
    request_abort(self, code, text, rank);
    Py_RETURN_NONE;
}

static bool cancel(rd_op *op)
{
    if (op->program || op->tasks->state != RD_POSTED)
        return false;
    rd_fault fault = rd_fault_of(RD_CANCELLED, op->context->engine->rank);
    rd_op_fail(op, &fault);
    return true;
}

static PyObject *apply_if_running(Request *self, bool (*function)(rd_op *))
{
    if (!is_running(self) || inherited(engine_of(self)))
        Py_RETURN_FALSE;
    rd_lock(engine_of(self)->core);
    bool done = is_running(self) && function(self->op);
    rd_unlock(engine_of(self)->core);
    return PyBool_FromLong(done);
}

static PyObject *request_cancel(Request *self, PyObject *Py_UNUSED(ignored))
{
    return apply_if_running(self, cancel);
}

static PyObject *request_detach(Request *self, PyObject *Py_UNUSED(ignored))
{
    return apply_if_running(self, rd_op_detach);
}

static PyObject *request_fault(Request *self, PyObject *Py_UNUSED(ignored))
{
    rd_op *op = self->op;
    if (!op || !op->failed)
        Py_RETURN_NONE;
    rd_lock(engine_of(self)->core);
    rd_fault fault = op->fault ? *op->fault : rd_fault_of(RD_EXHAUSTED, op->context->engine->rank);
    op->context->reported |= op->program != NULL;
    rd_unlock(engine_of(self)->core);
    return fault_to_tuple(&fault);
}

static PyObject *request_call(Request *self, PyObject *Py_UNUSED(ignored))
{
    const rd_op *op = self->op;
    if (!op)
        Py_RETURN_NONE;
    return Py_BuildValue("y#KKKiii", op->signature->text, (Py_ssize_t)RD_TEXT,
                         (unsigned long long)(op->program ? op->extent : op->bytes),
                         (unsigned long long)op->number, (unsigned long long)op->run,
                         op->program ? -1 : op->message.kind, op->message.peer, op->message.ordinal);
}

static PyObject *get_running(Request *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(is_running(self));
}

/* ---- The types */

static void request_finalize(Request *self)
{
    if (!self->active || inherited(engine_of(self)))
        return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (!is_running(self))
        conclude_unseen(self);
    else if (PyList_Append(engine_of(self)->orphans, (PyObject *)self) < 0)
        Py_INCREF(self);
    PyErr_Restore(type, value, traceback);
}

static int request_traverse(Request *self, visitproc visit, void *arg)
{
    Py_VISIT(self->result);
    Py_VISIT(self->before);
    Py_VISIT(self->after);
    Py_VISIT(self->error);
    return 0;
}

static int request_clear(Request *self)
{
    Py_CLEAR(self->result);
    Py_CLEAR(self->before);
    Py_CLEAR(self->after);
    Py_CLEAR(self->error);
    return 0;
}

static void request_dealloc(Request *self)
{
    if (self->active && Py_IS_TYPE(self, &RequestType) && PyObject_CallFinalizerFromDealloc((PyObject *)self) < 0)
        return;
    PyObject_GC_UnTrack(self);
    if (self->weak_references)
        PyObject_ClearWeakRefs((PyObject *)self);
    drop_op(self);
    request_clear(self);
    Py_XDECREF(self->arrays[0]);
    Py_XDECREF(self->arrays[1]);
    Py_XDECREF(self->plan);
    Py_XDECREF(self->context);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef request_methods[] = {
    {"wait", METHOD(request_wait), METH_FASTCALL | METH_KEYWORDS,
     "wait($self, timeout=None)\n--\n\nWait for the end, and return the result."},
    {"test", METHOD(request_test), METH_NOARGS, "test($self)\n--\n\nWhether it has ended. Never waits."},
    {"_abort", METHOD(request_abort_method), METH_VARARGS, NULL},
    {"_cancel", METHOD(request_cancel), METH_NOARGS, NULL},
    {"_detach", METHOD(request_detach), METH_NOARGS, NULL},
    {"_fault", METHOD(request_fault), METH_NOARGS, NULL},
    {"_call", METHOD(request_call), METH_NOARGS, NULL},
    {0},
};

static PyMemberDef request_members[] = {
    {"_group", T_OBJECT_EX, offsetof(Request, context), READONLY, NULL},
    {"_error", T_OBJECT, offsetof(Request, error), 0, NULL},
    {"_active", T_BOOL, offsetof(Request, active), READONLY, NULL},
    {"_source", T_INT, offsetof(Request, source), READONLY, NULL},
    {"_tag", T_INT, offsetof(Request, tag), READONLY, NULL},
    {"_received", T_PYSSIZET, offsetof(Request, received), READONLY, NULL},
    {0},
};

static PyGetSetDef request_attributes[] = {{"_running", (getter)get_running, NULL, NULL, NULL}, {0}};

PyTypeObject RequestType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.Operation",
    .tp_basicsize = sizeof(Request),
    .tp_flags = Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_weaklistoffset = offsetof(Request, weak_references),
    .tp_dealloc = (destructor)request_dealloc,
    .tp_finalize = (destructor)request_finalize,
    .tp_traverse = (traverseproc)request_traverse,
    .tp_clear = (inquiry)request_clear,
    .tp_methods = request_methods,
    .tp_members = request_members,
    .tp_getset = request_attributes,
};

static PyMethodDef repeatable_methods[] = {
    {"start", METHOD(repeatable_start), METH_NOARGS,
     "start($self)\n--\n\nStart a run on what the arrays hold now, and return this request."},
    {"close", METHOD(repeatable_close), METH_NOARGS,
     "close($self)\n--\n\nFree the request. This involves no other rank."},
    {0},
};

PyTypeObject RepeatableType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.Repeatable",
    .tp_base = &RequestType,
    .tp_flags = Py_TPFLAGS_BASETYPE,
    .tp_methods = repeatable_methods,
};
