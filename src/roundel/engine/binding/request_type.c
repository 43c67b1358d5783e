/* A request owns an operation, and keeps alive all that the operation touches. */
#include "request.h"

#include <structmember.h>

enum { MOST_SPARE_TASKS = 128, MOST_SPARE_SCRATCH = 16 << 10 };

/* A blank request for the next blocking call, which saves allocating one. */
static Request *reserve;

static Request *allocate(enum mode mode)
{
    Request *self = mode == BLOCKING ? reserve : NULL;
    if (!self)
        return (Request *)request_types[mode]->tp_alloc(request_types[mode], 0);
    reserve = NULL;
    return self;
}

void request_recycle(Request *self)
{
    if (reserve || Py_REFCNT(self) > 1 || self->op || self->before || self->after || self->error) {
        Py_DECREF(self);
        return;
    }
    PyObject *held[] = {self->arrays[0], self->arrays[1], self->result, (PyObject *)self->plan,
                        (PyObject *)self->context};
    *self = (Request){.ob_base = self->ob_base};
    reserve = self;
    for (size_t i = 0; i < sizeof held / sizeof *held; i++)
        Py_XDECREF(held[i]);
}

Request *request_new(Context *context, Plan *plan, rd_op *op, enum mode mode)
{
    if (!op)
        return (Request *)PyErr_NoMemory();
    Py_INCREF(plan); /* first, as allocating can run the collector, and so any code */
    Request *self = allocate(mode);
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
    op->experience = plan->experience;
    op->flags = (mode == PERSISTENT ? RD_PERSISTENT : 0) | (mode == BLOCKING ? 0 : RD_BACKGROUND);
    return self;
}

void retire_op(Request *self)
{
    rd_op *op = self->op;
    Plan *plan = self->plan;
    self->op = NULL;
    if (!self->reusable || plan->spare || op->failed || op->homes || op->flags & RD_PERSISTENT ||
        op->task_count > MOST_SPARE_TASKS || op->scratch.bytes > MOST_SPARE_SCRATCH) {
        rd_op_free(op);
        return;
    }
    rd_op_leave(op);
    plan->spare = op;
    memcpy(plan->spare_arrays, self->pieces, sizeof self->pieces);
}

void drop_op(Request *self)
{
    if (!self->op || self->waiters)
        return;
    if (!self->op->entered) {
        rd_op_discard(self->op);
    } else if (!inherited(engine_of(self))) {
        rd_lock(engine_of(self)->core);
        retire_op(self);
        rd_unlock(engine_of(self)->core);
    }
    self->op = NULL;
}

void request_abort(Request *self, int code, const char *text, int rank)
{
    self->let_go = true;
    if (!is_running(self) || inherited(engine_of(self)))
        return;
    rd_engine *core = engine_of(self)->core;
    rd_fault fault = rd_fault_of(code, rank < 0 ? core->rank : rank);
    fault.number = self->op->number;
    strncpy((char *)&fault + offsetof(rd_fault, texts), text, sizeof fault.texts - 1);
    rd_lock(core);
    rd_op_fail(self->op, &fault);
    rd_unlock(core);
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
    self->let_go = true;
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
                         op->program ? -1 : op->message.kind, op->message.peer,
                         op->message.ordinal);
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
    if (self->active && Py_IS_TYPE(self, &RequestType) &&
        PyObject_CallFinalizerFromDealloc((PyObject *)self) < 0)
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
    {"test", METHOD(request_test), METH_NOARGS,
     "test($self)\n--\n\nWhether it has ended. Never waits."},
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

static PyGetSetDef request_attributes[] = {{"_running", (getter)get_running, NULL, NULL, NULL},
                                           {0}};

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
