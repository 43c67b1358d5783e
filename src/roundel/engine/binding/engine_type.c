/* A rank's engine: waiting, the background thread, and what the supervisor may ask. */
#include "request.h"

#include "../routes/shm/route.h"

static rd_shm *shm_of(const Engine *self)
{
    return rd_shm_of(&self->core->links[self->core->rank]);
}

bool engine_usable(Engine *self)
{
    if (inherited(self))
        return raise_status(RD_FORKED);
    return !self->ended || raise_status(RD_ENDED);
}

static PyObject *engine_serve(Engine *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    return engine_wait(self, NULL) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *engine_stop_serving(Engine *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    rd_stop_serving(self->core);
    Py_RETURN_NONE;
}

/* ---- What the supervisor sees */

/* A row for each running operation, and one more for each peer that it is now waiting on. */
typedef struct {
    Request *request;
    int32_t peer;
} row;

enum { NO_PEER = -2 };

static size_t fill_rows(rd_engine *core, row *rows)
{
    size_t count = 0;
    RD_EACH_RUNNING(op, core)
    for (int32_t i = -1; i < op->task_count; i++) {
        const rd_task *task = i < 0 ? NULL : &op->tasks[i];
        if (task && (task->state == RD_BLOCKED || task->state == RD_OVER))
            continue;
        int32_t peer = !task || task->step->kind > RD_RECV ? NO_PEER
                       : task->link                        ? task->link->rank
                                                           : RD_ANY;
        if (rows)
            rows[count] = (row){hold_owner(op), peer};
        count += !rows || rows[count].request;
    }
    return count;
}

static PyObject *engine_needs(Engine *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    rd_engine *core = self->core;
    rd_lock(core);
    rd_progress(core, true);
    size_t count = fill_rows(core, NULL);
    row *rows = malloc((count + 1) * sizeof *rows);
    if (rows)
        count = fill_rows(core, rows);
    rd_unlock(core);
    if (!rows)
        return PyErr_NoMemory();
    PyObject *list = PyList_New(0);
    for (size_t i = 0; i < count; i++) {
        PyObject *item = list ? Py_BuildValue("Oi", rows[i].request, rows[i].peer) : NULL;
        if (!item || PyList_Append(list, item) < 0)
            Py_CLEAR(list);
        Py_XDECREF(item);
        Py_DECREF(rows[i].request);
    }
    free(rows);
    return list;
}

static bool is_at_work(const rd_op *op)
{
    for (const rd_task *task = op->tasks; task < op->tasks + op->task_count; task++)
        if (task->state == RD_READY || task->state == RD_PULLING || task->state == RD_STREAMING)
            return true;
    return op->pins;
}

static PyObject *engine_condition(Engine *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    rd_engine *core = self->core;
    bool busy = false;
    rd_lock(core);
    rd_progress(core, true);
    RD_EACH_RUNNING(op, core)
    busy |= is_at_work(op);
    unsigned long long activity = core->activity;
    int running = core->ops.running_count;
    rd_unlock(core);
    return Py_BuildValue("KOi", activity, busy ? Py_True : Py_False, running);
}

static PyObject *engine_counts(Engine *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    rd_lock(self->core);
    rd_counts counts = self->core->counts;
    rd_unlock(self->core);
    return Py_BuildValue("KKKK", (unsigned long long)counts.sent,
                         (unsigned long long)counts.received, (unsigned long long)counts.writes,
                         (unsigned long long)counts.copied);
}

static PyObject *engine_lives(Engine *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    PyObject *lives = PyBytes_FromStringAndSize(NULL, self->core->size);
    rd_lock(self->core);
    for (int32_t rank = 0; lives && rank < self->core->size; rank++)
        PyBytes_AS_STRING(lives)[rank] = (char)self->core->links[rank].life;
    rd_unlock(self->core);
    return lives;
}

static PyObject *engine_look_around(Engine *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    if (!engine_usable(self))
        return NULL;
    rd_lock(self->core);
    rd_look_around(self->core);
    rd_unlock(self->core);
    Py_RETURN_NONE;
}

static PyObject *engine_has_backlog(Engine *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    if (inherited(self))
        Py_RETURN_FALSE;
    rd_lock(self->core);
    bool backlog = rd_has_backlog(self->core);
    rd_unlock(self->core);
    return PyBool_FromLong(backlog);
}

static PyObject *engine_unreported(Engine *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    rd_lock(self->core);
    rd_progress(self->core, true);
    RD_EACH(rd_context, context, &self->core->contexts, node)
        rd_note_unopened(context);
    rd_fault fault = self->core->health.unreported;
    rd_unlock(self->core);
    return fault.code ? fault_to_tuple(&fault) : Py_NewRef(Py_None);
}

static PyObject *engine_unreceived(Engine *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    rd_engine *core = self->core;
    rd_lock(core);
    rd_progress(core, true);
    RD_EACH(rd_context, context, &core->contexts, node)
        if (self->ended && !context->size)
            rd_context_drop_messages(context);
    rd_unreceived all = core->health.unreceived;
    core->health.unreceived.count = 0;
    rd_unlock(core);
    PyObject *first = PyTuple_New((Py_ssize_t)rd_min(all.count, RD_LISTED));
    for (Py_ssize_t i = 0; first && i < PyTuple_GET_SIZE(first); i++) {
        const rd_lost_message *lost = &all.first[i];
        PyTuple_SET_ITEM(first, i,
                         Py_BuildValue("iiiK", lost->source, lost->dest, lost->tag,
                                       (unsigned long long)lost->bytes));
        if (!PyTuple_GET_ITEM(first, i))
            Py_CLEAR(first);
    }
    return first ? Py_BuildValue("KN", (unsigned long long)all.count, first) : NULL;
}

static PyObject *engine_can_read(Engine *self, PyObject *args)
{
    LOCK_BINDING;
    int rank;
    if (!PyArg_ParseTuple(args, "i", &rank) || !engine_usable(self))
        return NULL;
    rd_lock(self->core);
    rd_link *link = rank >= 0 && rank < self->core->size ? &self->core->links[rank] : NULL;
    bool can = link && link->route == &shm_of(self)->route && rd_shm_can_read(link);
    rd_unlock(self->core);
    return PyBool_FromLong(can);
}

static PyObject *engine_force_way(Engine *self, PyObject *args)
{
    LOCK_BINDING;
    int way;
    if (!PyArg_ParseTuple(args, "i", &way) || !engine_usable(self))
        return NULL;
    rd_lock(self->core);
    shm_of(self)->forced = (enum rd_way)way;
    rd_unlock(self->core);
    Py_RETURN_NONE;
}

/* ---- Shared arrays */

static PyObject *engine_heap_array(Engine *self, PyObject *args)
{
    LOCK_BINDING;
    Py_ssize_t offset, bytes;
    int at_once;
    if (!PyArg_ParseTuple(args, "nnp", &offset, &bytes, &at_once) || !engine_usable(self))
        return NULL;
    const rd_shm *shm = shm_of(self);
    char *heap = rd_shm_heap(self->core);
    if (!heap || offset < 0 || bytes < 0 || (size_t)offset + (size_t)bytes > shm->layout.heap_bytes)
        Py_RETURN_NONE;
    bool committed;
    Py_BEGIN_ALLOW_THREADS
    committed =
        !at_once ||
        rd_commit(shm->fd, rd_heap_offset(shm, shm->local_rank) + (size_t)offset, (size_t)bytes);
    Py_END_ALLOW_THREADS
    if (!committed)
        return PyErr_NoMemory();
    rd_prefer_huge_pages(heap + offset, (size_t)bytes);
    PyObject *array = PyArray_SimpleNewFromData(1, &(npy_intp){bytes}, NPY_UINT8, heap + offset);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(self)) < 0)
        Py_CLEAR(array);
    return array;
}

static PyObject *engine_heap_free(Engine *self, PyObject *args)
{
    LOCK_BINDING;
    Py_ssize_t offset, bytes;
    if (!PyArg_ParseTuple(args, "nn", &offset, &bytes))
        return NULL;
    if (inherited(self))
        Py_RETURN_NONE;
    const rd_shm *shm = shm_of(self);
    rd_decommit(shm->fd, rd_heap_offset(shm, shm->local_rank) + (size_t)offset, (size_t)bytes);
    Py_RETURN_NONE;
}

/* ---- Life */

static PyObject *engine_leave(Engine *self, PyObject *args)
{
    LOCK_BINDING;
    int well, lingers;
    if (!PyArg_ParseTuple(args, "pp", &well, &lingers))
        return NULL;
    if (!self->ended && !inherited(self)) {
        self->ended = true;
        rd_engine_leave(self->core, well ? RD_FINISHED : RD_FAILED, lingers);
        attend_to_ended(self);
    }
    Py_RETURN_NONE;
}

static PyObject *engine_supervise(Engine *self, PyObject *args)
{
    LOCK_BINDING;
    PyObject *supervisor;
    double seconds;
    if (!PyArg_ParseTuple(args, "Od", &supervisor, &seconds))
        return NULL;
    Py_SETREF(self->supervisor, Py_NewRef(supervisor));
    self->first_wait = seconds * 1e9 < RD_TICK ? (int64_t)(seconds * 1e9) : RD_TICK;
    Py_RETURN_NONE;
}

static PyObject *engine_trace(Engine *self, PyObject *tracer)
{
    LOCK_BINDING;
    Py_XSETREF(self->tracer, Py_NewRef(tracer));
    Py_RETURN_NONE;
}

/* Whether a communicator is open, or has requests left. */
static PyObject *engine_in_use(Engine *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    if (!engine_usable(self))
        return NULL;
    attend_to_ended(self);
    bool used = false;
    rd_lock(self->core);
    RD_EACH(rd_context, context, &self->core->contexts, node)
        used |= context->users > 0;
    rd_unlock(self->core);
    return PyBool_FromLong(used);
}

static PyObject *engine_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    LOCK_BINDING;
    int fd, rank, ranks_per_core;
    const char *layout, *local_ranks;
    Py_ssize_t layout_bytes, local_ranks_bytes;
    unsigned long long cookie;
    if (!PyArg_ParseTuple(args, "iy#iy#iK", &fd, &layout, &layout_bytes, &rank, &local_ranks,
                          &local_ranks_bytes, &ranks_per_core, &cookie))
        return NULL;
    int size = (int)(local_ranks_bytes / 4);
    if (layout_bytes != sizeof(rd_segment_layout) || rank < 0 || rank >= size ||
        size > RD_MAX_RANKS)
        return PyErr_BadArgument(), NULL;
    Engine *self = (Engine *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->forks = forks;
    self->first_wait = RD_TICK;
    self->supervisor = Py_NewRef(Py_None);
    if (!(self->core = rd_engine_new(rank, size, ranks_per_core)))
        PyErr_NoMemory();
    if (self->core && !rd_shm_open(self->core, fd, (const rd_segment_layout *)layout,
                                   (const int32_t *)local_ranks, cookie)) {
        PyErr_SetFromErrno(PyExc_OSError);
        rd_engine_free(self->core);
        self->core = NULL;
    }
    if (!self->core)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void engine_dealloc(Engine *self)
{
    if (self->core && !inherited(self)) {
        rd_shm *shm = shm_of(self);
        int fd = shm->fd;
        rd_engine_free(self->core);
        rd_shm_close(shm);
        close(fd);
    }
    Py_XDECREF(self->supervisor);
    Py_XDECREF(self->tracer);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef engine_methods[] = {
    {"wait_any", METHOD(engine_wait_any), METH_VARARGS, NULL},
    {"serve", METHOD(engine_serve), METH_NOARGS, NULL},
    {"stop_serving", METHOD(engine_stop_serving), METH_NOARGS, NULL},
    {"needs", METHOD(engine_needs), METH_NOARGS, NULL},
    {"condition", METHOD(engine_condition), METH_NOARGS, NULL},
    {"look_around", METHOD(engine_look_around), METH_NOARGS, NULL},
    {"counts", METHOD(engine_counts), METH_NOARGS, NULL},
    {"lives", METHOD(engine_lives), METH_NOARGS, NULL},
    {"has_backlog", METHOD(engine_has_backlog), METH_NOARGS, NULL},
    {"unreported", METHOD(engine_unreported), METH_NOARGS, NULL},
    {"unreceived", METHOD(engine_unreceived), METH_NOARGS, NULL},
    {"tally", METHOD(engine_tally), METH_NOARGS, NULL},
    {"mend", METHOD(engine_mend), METH_VARARGS, NULL},
    {"force_way", METHOD(engine_force_way), METH_VARARGS, NULL},
    {"can_read", METHOD(engine_can_read), METH_VARARGS, NULL},
    {"heap_array", METHOD(engine_heap_array), METH_VARARGS, NULL},
    {"heap_free", METHOD(engine_heap_free), METH_VARARGS, NULL},
    {"leave", METHOD(engine_leave), METH_VARARGS, NULL},
    {"supervise", METHOD(engine_supervise), METH_VARARGS, NULL},
    {"trace", METHOD(engine_trace), METH_O, NULL},
    {"in_use", METHOD(engine_in_use), METH_NOARGS, NULL},
    {0},
};

PyTypeObject EngineType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.Engine",
    .tp_basicsize = sizeof(Engine),
    .tp_new = engine_new,
    .tp_dealloc = (destructor)engine_dealloc,
    .tp_methods = engine_methods,
};
