/* Wait for requests, and do on the way what only Python can. */
#include "binding.h"

/* ---- Python operators */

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
    rd_piece piece;
    if (result && piece_of_array(result, false, &piece) && piece.bytes == task->length) {
        for (size_t done = 0, run; done < piece.bytes; done += run) {
            run = rd_cursor_run(&task->cursors[RD_TARGET], piece.bytes - done);
            rd_copy(rd_cursor_take(&task->cursors[RD_TARGET], run), piece.address + done, run);
        }
    } else {
        request_abort(request, RD_GAVE_UP,
                      result ? "" : ((PyTypeObject *)PyErr_Occurred())->tp_name, -1);
    }
    Py_XDECREF(left);
    Py_XDECREF(right);
    Py_XDECREF(result);
    return result;
}

static bool run_callback(Engine *self)
{
    rd_lock(self->core);
    rd_task *task = rd_callback_take(self->core);
    rd_unlock(self->core);
    if (!task)
        return true;
    PyObject *request = Py_NewRef(task->op->owner);
    bool fine = apply_operator(self, task);
    rd_lock(self->core);
    rd_callback_return(task);
    rd_unlock(self->core);
    Py_DECREF(request);
    return fine;
}

/* ---- Waiting */

bool engine_wait(Engine *self, const rd_goal *goal)
{
    for (enum rd_outcome outcome;;) {
        Py_BEGIN_ALLOW_THREADS
        outcome = goal ? rd_wait(self->core, goal) : rd_serve(self->core);
        Py_END_ALLOW_THREADS
        if (outcome != RD_CALLBACK)
            return true;
        if (!run_callback(self))
            return false;
    }
}

PyObject *engine_wait_any(Engine *self, PyObject *args)
{
    PyObject *requests;
    double seconds;
    int patient;
    if (!PyArg_ParseTuple(args, "O!dp", &PyTuple_Type, &requests, &seconds, &patient))
        return NULL;
    if (inherited(self))
        return raise_status(RD_FORKED);
    Request **each = (Request **)&PyTuple_GET_ITEM(requests, 0);
    size_t count = (size_t)PyTuple_GET_SIZE(requests);
    for (size_t i = 0; i < count; i++) {
        if (!PyObject_TypeCheck(each[i], &RequestType) || each[i]->context->engine != self)
            return PyErr_BadArgument(), NULL;
        if (!each[i]->active)
            Py_RETURN_NONE;
    }
    rd_op **ops = PyMem_Calloc(count + 1, sizeof *ops);
    if (!ops)
        return PyErr_NoMemory();
    for (size_t i = 0; i < count; i++) {
        ops[i] = each[i]->op;
        each[i]->waiters++;
        if (each[i]->began && !each[i]->waited_from)
            each[i]->waited_from = rd_now();
    }
    bool fine =
        engine_wait(self, &(rd_goal){ops, count, rd_now() + (int64_t)(seconds * 1e9), patient});
    for (size_t i = 0; i < count; i++)
        each[i]->waiters--;
    PyMem_Free(ops);
    return fine ? Py_NewRef(Py_None) : NULL;
}
