/* What the files that make up a request share. */
#ifndef RD_REQUEST_H
#define RD_REQUEST_H

#include "binding.h"

static inline Engine *engine_of(const Request *request) { return request->context->engine; }

static inline bool is_running(const Request *request)
{
    return request->active && rd_op_running(request->op);
}

/* request_type.c */
void retire_op(Request *self); /* needs the lock */
void drop_op(Request *self);
void request_recycle(Request *self);

/* request_end.c */
PyObject *take_exception(void);
PyObject *outcome_of(Request *self);
void conclude_unseen(Request *self);

/* request_run.c */
PyObject *request_wait(Request *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords);
PyObject *request_test(Request *self, PyObject *ignored);
PyObject *repeatable_start(Request *self, PyObject *ignored);
PyObject *repeatable_close(Request *self, PyObject *ignored);

#endif
