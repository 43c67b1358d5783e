/* A request owns an operation, and keeps alive all that the operation touches. */
#include "request.h"

enum { MOST_SPARE_TASKS = 128, MOST_SPARE_SCRATCH = 16 << 10, RESERVES = 8 };

/* Blank requests for the next calls, which saves allocating them. Without the GIL there are none,
 * since an object belongs to the thread that made it. */
static Request *reserves[RESERVES];
static int reserve_count;

static Request *allocate(PyTypeObject *type)
{
    if (type != &RequestType || !reserve_count)
        return (Request *)type->tp_alloc(type, 0);
    return reserves[--reserve_count];
}

static bool is_blank_but_for_references(const Request *self)
{
    return Py_IS_TYPE(self, &RequestType) && Py_REFCNT(self) == 1 && !self->op && !self->error &&
           !self->after && !self->extra && !self->staged && !self->allocated &&
           !self->weak_references && !self->callbacks && !self->dropped;
}

/* Py_DECREF, for a request that has probably ended. */
void request_recycle(Request *self)
{
    if (WITHOUT_GIL || reserve_count == RESERVES || !is_blank_but_for_references(self)) {
        Py_DECREF(self);
        return;
    }
    Request *partner = self->partner;
    PyObject *held[] = {self->held[0],
                        self->held[1],
                        self->held[2],
                        self->held[3],
                        self->target,
                        self->result,
                        (PyObject *)self->plan,
                        (PyObject *)self->recipe,
                        (PyObject *)self->context};
    *self = (Request){.ob_base = self->ob_base};
    reserves[reserve_count++] = self;
    for (size_t i = 0; i < sizeof held / sizeof *held; i++)
        Py_XDECREF(held[i]);
    if (partner)
        request_recycle(partner);
}

Request *request_new(Context *context, Recipe *recipe, Plan *plan, rd_op *op)
{
    if (!op)
        return (Request *)PyErr_NoMemory();
    Request *self = allocate((PyTypeObject *)recipe->request_type);
    if (!self || !context_usable(context)) { /* allocating can run the collector, and so any code */
        rd_op_discard(op);
        Py_XDECREF(self);
        return NULL;
    }
    self->op = op;
    self->context = (Context *)Py_NewRef(context);
    self->recipe = (Recipe *)Py_NewRef(recipe);
    self->plan = (Plan *)Py_NewRef(plan);
    self->source = NO_SOURCE;
    self->tag = RD_ANY;
    op->context = context->core;
    op->owner = self;
#if WITHOUT_GIL
    PyUnstable_EnableTryIncRef((PyObject *)self);
#endif
    op->signature = &plan->signature;
    op->reducer = plan->reducer;
    op->grain = plan->grain;
    op->experience = plan->experience;
    op->flags = recipe->mode == PERSISTENT ? RD_PERSISTENT : 0;
    op->flags |= recipe->roomy ? RD_MAY_BE_SHORT : 0;
    op->remarks.sent = recipe->remarks[0];
    op->remarks.expected = recipe->remarks[1];
    /* What waits for the program is no work for the background thread. */
    if (recipe->mode != BLOCKING && (op->program || op->message.kind != RD_FENCE))
        op->flags |= RD_BACKGROUND;
    return self;
}

/* NumPy won't resize an array that has a weak reference, even if told to ignore the others. */
static void forbid_resizing(PyObject **held, PyObject *owner)
{
    if (owner && PyTuple_CheckExact(owner) && PyTuple_GET_SIZE(owner))
        owner = PyTuple_GET_ITEM(owner, 0);
    if (owner && Py_IS_TYPE(owner, &BufferType))
        owner = ((Buffer *)owner)->owner;
    if (!owner || !PyArray_Check(owner))
        return;
    for (PyObject *base; (base = PyArray_BASE((PyArrayObject *)owner)) && PyArray_Check(base);)
        owner = base;
    PyObject *both = Py_BuildValue("ON", *held ? *held : Py_None, PyWeakref_NewRef(owner, NULL));
    if (both)
        Py_XSETREF(*held, both);
    else
        PyErr_Clear();
}

void hold_buffer(Request *self, int side, const buffer *from)
{
    Py_XSETREF(self->held[2 * side], Py_XNewRef(from->owner));
    Py_XSETREF(self->held[2 * side + 1],
               Py_XNewRef(from->boxes ? from->boxes : (PyObject *)from->layout));
    if (self->recipe->mode == PERSISTENT)
        forbid_resizing(&self->held[2 * side + 1], from->owner);
}

void retire_op(Request *self)
{
    rd_op *op = self->op;
    Plan *plan = self->plan;
    self->op = NULL;
    if (!op->program || plan->spare || op->failed || op->homes || op->flags & RD_PERSISTENT ||
        op->task_count > MOST_SPARE_TASKS || op->scratch.bytes > MOST_SPARE_SCRATCH) {
        rd_op_free(op);
        return;
    }
    rd_op_leave(op);
    plan->spare = op;
    plan->binding = self->binding;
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
    if (self->partner)
        request_abort(self->partner, code, text, rank);
    if (!runs_itself(self) || inherited(engine_of(self)))
        return;
    rd_engine *core = engine_of(self)->core;
    rd_fault fault = rd_fault_of(code, rank < 0 ? core->rank : rank);
    fault.number = self->op->number;
    strncpy((char *)&fault + offsetof(rd_fault, texts), text, sizeof fault.texts - 1);
    rd_lock(core);
    rd_op_fail(self->op, &fault);
    rd_unlock(core);
}

static void request_finalize(Request *self)
{
    LOCK_BINDING;
    if (!self->active || inherited(engine_of(self)))
        return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    self->dropped = true;
    if (!watch(self))
        conclude_unseen(self);
    PyErr_Restore(type, value, traceback);
}

static int request_traverse(Request *self, visitproc visit, void *arg)
{
    Py_VISIT(self->recipe);
    Py_VISIT(self->plan);
    Py_VISIT(self->partner);
    Py_VISIT(self->target);
    Py_VISIT(self->result);
    Py_VISIT(self->error);
    Py_VISIT(self->extra);
    return 0;
}

static int request_clear(Request *self)
{
    LOCK_BINDING;
    Py_CLEAR(self->target);
    Py_CLEAR(self->result);
    Py_CLEAR(self->error);
    Py_CLEAR(self->extra);
    return 0;
}

static void request_dealloc(Request *self)
{
    if (self->active && !PyType_HasFeature(Py_TYPE(self), Py_TPFLAGS_HEAPTYPE) &&
        PyObject_CallFinalizerFromDealloc((PyObject *)self) < 0)
        return;
    PyObject_GC_UnTrack(self);
    LOCK_BINDING; /* only now, or the collector could find it while this waits */
    if (self->weak_references)
        PyObject_ClearWeakRefs((PyObject *)self);
    drop_op(self);
    request_clear(self);
    PyMem_RawFree(self->staged);
    free(self->allocated);
    for (int i = 0; i < 4; i++)
        Py_XDECREF(self->held[i]);
    Py_XDECREF(self->after);
    Py_XDECREF(self->callbacks);
    Py_XDECREF(self->partner);
    Py_XDECREF(self->plan);
    Py_XDECREF(self->recipe);
    Py_XDECREF(self->context);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef request_methods[] = {
    {"wait", METHOD(request_wait), METH_FASTCALL | METH_KEYWORDS,
     "wait($self, timeout=None)\n--\n\nWait for the end, and return the result."},
    {"test", METHOD(request_test), METH_NOARGS,
     "test($self)\n--\n\nWhether it has ended. Never waits."},
    {0},
};

PyTypeObject RequestType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.Request",
    .tp_basicsize = sizeof(Request),
    .tp_flags = Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_weaklistoffset = offsetof(Request, weak_references),
    .tp_dealloc = (destructor)request_dealloc,
    .tp_finalize = (destructor)request_finalize,
    .tp_traverse = (traverseproc)request_traverse,
    .tp_clear = (inquiry)request_clear,
    .tp_methods = request_methods,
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
