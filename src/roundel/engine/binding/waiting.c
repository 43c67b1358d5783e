/* Wait for requests, and do on the way what needs the GIL.
 *
 * What goes well and quickly is handled here. A wait that lasts goes to the supervisor. */
#include "request.h"

enum { FEW = 16 };

/* ---- Work that the engine hands back */

/* An operator gets copies, so it can neither change its operands nor keep memory that is freed. */
static PyObject *copy_of(rd_task *task, int operand)
{
    npy_intp bytes = (npy_intp)task->length;
    PyObject *copy = PyArray_SimpleNew(1, &bytes, NPY_UINT8);
    if (copy)
        rd_cursor_gather(&task->cursors[operand], PyArray_DATA((PyArrayObject *)copy),
                         task->length);
    return copy;
}

static bool apply_operator(Engine *self, rd_task *task)
{
    Request *request = task->op->owner;
    PyObject *left = copy_of(task, RD_LEFT), *right = left ? copy_of(task, RD_RIGHT) : NULL;
    PyObject *result =
        right ? PyObject_CallMethod(self->supervisor, "reduce", "OOOO", request,
                                    request->plan->operator ? request->plan->operator : Py_None,
                                    left, right)
              : NULL;
    PyArrayObject *array = (PyArrayObject *)result;
    if (result && PyArray_Check(result) && PyArray_IS_C_CONTIGUOUS(array) &&
        (size_t)PyArray_NBYTES(array) == task->length)
        rd_cursor_scatter(&task->cursors[RD_TARGET], PyArray_DATA(array), task->length);
    else
        request_abort(request, RD_GAVE_UP,
                      result ? "" : ((PyTypeObject *)PyErr_Occurred())->tp_name, -1);
    Py_XDECREF(left);
    Py_XDECREF(right);
    Py_XDECREF(result);
    return result;
}

/* Copies the lengths of an open operation's messages to its blocks, and one's description. */
static void measure_messages(rd_op *op, char description[RD_TEXT])
{
    for (const rd_task *task = op->tasks; task < op->tasks + op->task_count; task++) {
        rd_range target = task->step->operands[RD_TARGET];
        if (!task->early || !target.count)
            continue;
        op->blocks[op->program->spans[target.first].block].bytes =
            rd_message_length(&task->early->packet);
        if (task->early->packet.signature & RD_DESCRIBED)
            memcpy(description, rd_description_of(task->early), RD_TEXT);
    }
}

/* An open schedule receives only whole blocks, and this holds it to that. */
static bool rebind(rd_op *op)
{
    bool fits = rd_op_bind(op) == RD_OK;
    for (const rd_task *task = op->tasks; fits && task < op->tasks + op->task_count; task++)
        fits = !task->early || task->length == rd_message_length(&task->early->packet);
    return fits;
}

/* It is called with the lock, and returns with it. An error is its request's alone. */
static void size_outputs(rd_engine *core, rd_op *op)
{
    Request *request = op->owner;
    char description[RD_TEXT];
    description[0] = 0;
    measure_messages(op, description);
    rd_unlock(core);
    if (give_memory(request, description)) {
        rd_lock(core);
        if (op->failed || rebind(op))
            return;
        rd_unlock(core);
        raise_status(RD_BAD_BLOCKS);
    }
    Py_XSETREF(request->error, take_exception());
    request_abort(request, RD_GAVE_UP, Py_TYPE(request->error)->tp_name, -1);
    rd_lock(core);
}

/* It is called with the lock, and returns with it. False with an exception. */
static bool run_callback(Engine *self)
{
    rd_task *task = rd_callback_take(self->core);
    if (!task)
        return true;
    Request *request;
    while (!(request = hold_owner(task->op))) { /* the task keeps it running, so it gets watched */
        rd_unlock(self->core);
        let_others_run();
        rd_lock(self->core);
    }
    bool fine = true;
    if (task->op->unsized) {
        size_outputs(self->core, task->op);
    } else {
        rd_unlock(self->core);
        fine = apply_operator(self, task);
        rd_lock(self->core);
    }
    rd_callback_return(task);
    if (WITHOUT_GIL || Py_REFCNT(request) == 1) { /* its end runs Python code */
        rd_unlock(self->core);
        Py_DECREF(request);
        rd_lock(self->core);
    } else {
        Py_DECREF(request);
    }
    return fine;
}

void attend_to_ended(Engine *self)
{
    while (!inherited(self)) {
        rd_lock(self->core);
        rd_op *op = rd_ended_take(self->core);
        rd_unlock(self->core);
        if (!op)
            return;
        Request *request = hold_owner(op);
        if (request && request->active)
            (request->dropped ? conclude_unseen : conclude)(request);
        Py_XDECREF(request);
    }
}

bool engine_wait(Engine *self, const rd_goal *goal)
{
    for (enum rd_outcome outcome;;) {
        Py_BEGIN_ALLOW_THREADS
        outcome = goal ? rd_wait(self->core, goal) : rd_serve(self->core);
        Py_END_ALLOW_THREADS
        if (outcome != RD_CALLBACK)
            return true;
        rd_lock(self->core);
        bool fine = run_callback(self);
        rd_unlock(self->core);
        if (!fine)
            return false;
        attend_to_ended(self);
    }
}

/* ---- One stretch of waiting */

/* Of a pair, the send is waited for first. */
static Request *part_of(Request *self)
{
    return self->partner && runs_itself(self->partner) ? self->partner : self;
}

static bool wait_until(Engine *engine, Request *const *parts, Py_ssize_t count, int64_t deadline,
                       bool patient)
{
    rd_op *few[FEW], **ops = count <= FEW ? few : PyMem_Malloc((size_t)count * sizeof *ops);
    if (!ops)
        return PyErr_NoMemory();
    size_t own = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (engine_of(parts[i]) == engine)
            ops[own++] = parts[i]->op;
        parts[i]->waiters++;
        if (parts[i]->began && !parts[i]->waited_from && deadline)
            parts[i]->waited_from = rd_now();
    }
    bool fine = engine_wait(engine, &(rd_goal){ops, own, deadline, patient});
    for (Py_ssize_t i = 0; i < count; i++)
        parts[i]->waiters--;
    if (ops != few)
        PyMem_Free(ops);
    return fine;
}

PyObject *engine_wait_any(Engine *self, PyObject *args)
{
    LOCK_BINDING;
    PyObject *requests;
    double seconds;
    int patient;
    if (!PyArg_ParseTuple(args, "O!dp", &PyTuple_Type, &requests, &seconds, &patient))
        return NULL;
    if (inherited(self))
        return raise_status(RD_FORKED);
    Request **each = (Request **)&PyTuple_GET_ITEM(requests, 0);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(requests); i++) {
        if (!PyObject_TypeCheck(each[i], &RequestType))
            return PyErr_BadArgument(), NULL;
        if (!runs_itself(each[i]))
            Py_RETURN_NONE;
    }
    int64_t deadline = rd_now() + (int64_t)(seconds * 1e9);
    return wait_until(self, each, PyTuple_GET_SIZE(requests), deadline, patient)
               ? Py_NewRef(Py_None)
               : NULL;
}

/* ---- A whole wait */

/* However a wait ends in an exception, no operation may outlive it. Gives false. */
bool give_up(Request *const *requests, Py_ssize_t count)
{
    PyObject *error = take_exception();
    for (Py_ssize_t i = 0; i < count; i++)
        request_abort(requests[i], RD_GAVE_UP, Py_TYPE(error)->tp_name, -1);
    for (Py_ssize_t i = 0; i < count; i++) {
        Engine *engine = engine_of(requests[i]);
        while (is_running(requests[i]) && !inherited(engine)) { /* an operator or MPI has it */
            Request *part = part_of(requests[i]);
            if (!wait_until(engine, &part, 1, rd_now() + RD_TICK, true))
                PyErr_Clear();
        }
        Py_XDECREF(PyObject_CallMethod(engine->supervisor, "see_to_backlog", NULL));
        PyErr_Clear();
    }
    PyObject *shown = translated(requests[0], Py_NewRef(error));
    raise_object(Py_NewRef(shown == Py_None ? error : shown));
    Py_DECREF(shown);
    Py_DECREF(error);
    return false;
}

/* A request that went well gives up its operation here, which saves taking the lock again. */
static bool hurry_part(Request *self, bool for_good)
{
    rd_op *op = self->op;
    if (!self->active || !op)
        return true;
    if (!op->program && op->message.peer == RD_ANY && self->recipe->flags & OUTLASTS_SENDERS)
        for_good = false;
    rd_hurry(op, for_good);
    if (op->unsized == 1 && runs_itself(self)) {
        if (!run_callback(engine_of(self)))
            return false;
        rd_hurry(op, for_good);
    }
    if (!rd_op_running(op) && !op->failed && !op->remarks.heard && !op->homes && !self->began &&
        !self->waiters && !(op->flags & (RD_PERSISTENT | RD_REPORTS))) {
        take_status(self);
        retire_op(self);
    }
    return true;
}

bool hurry(Request *self, bool for_good)
{
    Request *partner = self->partner;
    if ((!partner || hurry_part(partner, for_good)) && hurry_part(self, for_good))
        return true;
    rd_unlock(engine_of(self)->core);
    return false;
}

/* If the send of a pair has failed, its receive may never be met. */
static bool has_ended(Request *self)
{
    Request *partner = self->partner;
    if (partner && partner->active && !runs_itself(partner)) {
        conclude(partner);
        if (partner->error)
            request_abort(self, RD_GAVE_UP, Py_TYPE(partner->error)->tp_name, -1);
    }
    return !is_running(self);
}

static Py_ssize_t find_ended(Request *const *requests, Py_ssize_t count)
{
    for (Py_ssize_t i = 0; i < count; i++)
        if (has_ended(requests[i]))
            return i;
    return WAIT_TIMED_OUT;
}

static bool all_run(Request *const *parts, Py_ssize_t count)
{
    for (Py_ssize_t i = 0; i < count; i++)
        if (!runs_itself(parts[i]))
            return false;
    return true;
}

/* Until one of the parts that now run has ended, or the time is up. Requests of several jobs go
 * to the supervisor after one look. */
static bool wait_for_parts(Request *const *requests, Py_ssize_t count, PyObject *timeout,
                           int64_t began, double seconds)
{
    PyObject *tuple = PyTuple_New(count);
    if (!tuple)
        return false;
    Request **parts = (Request **)&PyTuple_GET_ITEM(tuple, 0);
    Engine *engine = engine_of(requests[0]);
    int64_t most =
        seconds * 1e9 < (double)engine->first_wait ? (int64_t)(seconds * 1e9) : engine->first_wait;
    for (Py_ssize_t i = 0; i < count; i++) {
        parts[i] = (Request *)Py_NewRef(part_of(requests[i]));
        most = engine_of(parts[i]) == engine ? most : 0;
    }
    bool fine = !all_run(parts, count) ||
                wait_until(engine, parts, count, seconds ? began + most : 0, !seconds);
    if (fine && seconds && all_run(parts, count)) {
        PyObject *done = PyObject_CallMethod(engine->supervisor, "wait", "OOd", tuple, timeout,
                                             (double)(rd_now() - began) / 1e9);
        Py_XDECREF(done);
        fine = done;
    }
    Py_DECREF(tuple);
    return fine;
}

/* A receive whose sender has left fails only in a wait for good. Polling it may go on for ever, so
 * the supervisor hears of that. False with an exception. */
static bool note_vain_poll(Request *self)
{
    rd_engine *core = engine_of(self)->core;
    if (!runs_itself(self) || self->op->program || self->op->message.kind != RD_RECV)
        return true;
    rd_lock(core);
    bool posted = runs_itself(self) && self->op->tasks->state == RD_POSTED;
    const rd_link *absent = posted ? rd_absent_sender(self->op) : NULL;
    rd_unlock(core);
    PyObject *done = absent ? PyObject_CallMethod(engine_of(self)->supervisor, "polled_in_vain",
                                                  "Oi", self, absent->rank)
                            : Py_NewRef(Py_None);
    Py_XDECREF(done);
    return done;
}

/* Once a tick, the supervisor hears of a poll that found nothing. False with an exception. */
static bool note_poll(Request *self)
{
    Engine *engine = engine_of(self);
    int64_t now = rd_now();
    if (now < engine->next_poll_note)
        return true;
    engine->next_poll_note = now + RD_TICK;
    PyObject *done = PyObject_CallMethod(engine->supervisor, "on_poll", "O", self);
    Py_XDECREF(done);
    return done;
}

double seconds_of(PyObject *timeout)
{
    double seconds = timeout == Py_None ? INFINITY : PyFloat_AsDouble(timeout);
    if (seconds >= 0)
        return seconds;
    if (!PyErr_Occurred())
        raise_status(RD_BAD_TIMEOUT);
    else if (PyErr_ExceptionMatches(PyExc_TypeError))
        PyErr_Format(PyExc_TypeError, "timeout must be a number of seconds, not %.100s",
                     Py_TYPE(timeout)->tp_name);
    return -1;
}

Py_ssize_t await_any(Request *const *requests, Py_ssize_t count, PyObject *timeout)
{
    double seconds = seconds_of(timeout);
    if (seconds < 0)
        return WAIT_FAILED;
    Py_ssize_t index = find_ended(requests, count);
    for (Py_ssize_t i = 0; index < 0 && i < count; i++)
        if (!engine_usable(engine_of(requests[i])))
            return WAIT_FAILED;
    for (int64_t began = index < 0 && seconds ? rd_now() : 0; index < 0;) {
        if (!wait_for_parts(requests, count, timeout, began, seconds))
            return give_up(requests, count), WAIT_FAILED;
        index = find_ended(requests, count);
        if (index < 0 && timeout != Py_None && (double)(rd_now() - began) >= seconds * 1e9)
            break;
    }
    for (Py_ssize_t i = 0; index < 0 && i < count; i++)
        if (!note_vain_poll(requests[i]))
            return give_up(requests, count), WAIT_FAILED;
    if (index < 0 && count && !note_poll(requests[0]))
        return give_up(requests, count), WAIT_FAILED;
    return index;
}

bool await_one(Request *self)
{
    if (!is_running(self))
        return true;
    if (!engine_usable(engine_of(self)))
        return false;
    if (self->began && !self->waited_from)
        self->waited_from = rd_now();
    rd_lock(engine_of(self)->core);
    if (!hurry(self, true))
        return give_up(&self, 1);
    rd_unlock(engine_of(self)->core);
    return !is_running(self) || await_any(&self, 1, Py_None) >= 0;
}
