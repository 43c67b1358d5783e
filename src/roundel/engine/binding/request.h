/* What the files that make up a request share. */
#ifndef RD_REQUEST_H
#define RD_REQUEST_H

#include "call.h"

static inline Engine *engine_of(const Request *request) { return request->context->engine; }

static inline bool runs_itself(const Request *request)
{
    return request->active && request->op && rd_op_running(request->op);
}

static inline bool is_running(const Request *request)
{
    return runs_itself(request) || (request->partner && runs_itself(request->partner));
}

/* A new reference to an operation's request. Without the GIL it is NULL if the last one has just
 * gone in another thread, which now waits for its turn to finalise the request. */
static inline Request *hold_owner(const rd_op *op)
{
    Request *request = op->owner;
#if WITHOUT_GIL
    if (!request->watched)
        return PyUnstable_TryIncRef((PyObject *)request) ? request : NULL;
#endif
    return (Request *)Py_NewRef(request);
}

/* request_type.c */
void retire_op(Request *self); /* needs the lock */
void drop_op(Request *self);
void request_recycle(Request *self);
void request_abort(Request *self, int code, const char *text, int rank);

/* request_end.c */
void take_status(Request *self);
/* Deals with the end of a run, if nobody has. That leaves a result or an error. */
void conclude(Request *self);
/* The same for a request that nobody holds. */
void conclude_unseen(Request *self);
PyObject *outcome_of(Request *self);
/* Has the engine keep a running request until its end. False if it has ended already. */
bool watch(Request *self);
/* Takes over the reference, and gives the front end's form of the error, or None for none. */
PyObject *translated(Request *self, PyObject *error);

/* request_run.c */
PyObject *request_wait(Request *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords);
PyObject *request_test(Request *self, PyObject *ignored);
PyObject *repeatable_start(Request *self, PyObject *ignored);
PyObject *repeatable_close(Request *self, PyObject *ignored);

/* waiting.c */
enum { WAIT_TIMED_OUT = -1, WAIT_FAILED = -2 };
/* The index of a request that has ended. An exception ends them all, and the time-out none. */
Py_ssize_t await_any(Request *const *requests, Py_ssize_t count, PyObject *timeout);
/* Infinity for None, and -1 with an exception. */
double seconds_of(PyObject *timeout);
/* As await_any for good, but quicker if it is soon over. False with an exception. */
bool await_one(Request *self);
/* The first microseconds of a wait, under the lock. False with an exception, and unlocked. */
bool hurry(Request *self, bool for_good);
bool give_up(Request *const *requests, Py_ssize_t count);

#endif
