/* How a call's arguments become a request.
 *
 * Python describes a kind of call once, as the `Call` of runtime/calls.py. A recipe is what is
 * kept of that: all but the arguments themselves, and the plans that it has needed so far. */
#ifndef RD_CALL_H
#define RD_CALL_H

#include "buffer.h"

/* What an argument may be to a call. Each side has its data, its counts and its displacements. */
enum role {
    SOURCE,
    SEND_COUNTS,
    SEND_DISPLS,
    TARGET,
    RECV_COUNTS,
    RECV_DISPLS,
    DEST,
    SEND_TAG,
    SENDER,
    RECV_TAG,
    STATUS,
    TIMEOUT,
    OPTIONS,
    ROLES,
    PER_SIDE = TARGET,
};

typedef struct {
    PyObject *roles[ROLES]; /* borrowed; None where there is none */
    buffer buffers[2];      /* read from SOURCE and TARGET */
    bool checked;           /* Python made them, so a refusal is an error */
} arguments;

enum result {
    GIVES_NOTHING,
    GIVES_TARGET,
    GIVES_SCALAR,
    GIVES_SOURCE,
    GIVES_VALUE,
    GIVES_VALUES,
    GIVES_BLOCKS,
    GIVES_ARRAY,
    GIVES_ENVELOPE,
};

enum {
    MOST_SHIFTS = 2,
    OUTLASTS_SENDERS = 1, /* a flag beside `enum rd_op_flag`: this rank may yet send to itself */
};

#define EACH_PART(X)                                                                               \
    X(planner)                                                                                     \
    X(form)                                                                                        \
    X(ask_counts)                                                                                  \
    X(sends)                                                                                       \
    X(annex)                                                                                       \
    X(receives)                                                                                    \
    X(any_source)                                                                                  \
    X(any_tag) X(nobody) X(codec) X(before) X(after) X(wrap) X(errors) X(request_type) X(options)
#define DECLARE_PART(name) PyObject *name;

typedef struct {
    PyObject_HEAD
    EACH_PART(DECLARE_PART) /* NULL for None, but for those that are compared with arguments */
    int mode, result, repeats;
    int roomy;                 /* a block may be longer than what it receives */
    unsigned short remarks[2]; /* on what it sends, and on what it receives */
    /* A collective, which has a planner. */
    side_rule sides[2];
    int lead, twins[2], shift_count, shifts[MOST_SHIFTS], keeps_shape, open, gives_counts;
    bool crosses; /* it cuts along one axis, and joins along another */
    Py_ssize_t alignment;
    Plan *plans[RD_SIZE_CLASSES + 1][1 + MOST_SHIFTS];
    struct {
        Plan *plan; /* one of `plans` */
        uint64_t binding;
        char *addresses[2];
        size_t lengths[2];
    } last; /* see collective.c */
    /* A message. */
    int flags, first_partner, partners;
    rd_piece annex_bytes;
} Recipe;

/* Blocks that overlap others in no in-place form travel through a private copy. */
typedef struct {
    bool is_output;
    int32_t count;
    char *copy;
    rd_piece homes[];
} staging;

typedef struct Request {
    PyObject_HEAD
    rd_op *op; /* NULL once a one-off request has ended, or a persistent one is closed */
    Context *context;
    Recipe *recipe;
    Plan *plan;
    struct Request *partner; /* the send that goes with this receive */
    PyObject *held[4];       /* the owners of the memory, and its layouts */
    PyObject *target;        /* what the result is made from */
    PyObject *after;         /* a last step that only this call has */
    PyObject *result, *error, *callbacks, *extra, *weak_references;
    staging *staged;
    char *allocated; /* taken over from the operation */
    size_t received;
    uint64_t binding; /* for `Plan.binding` */
    int32_t source, tag;
    int waiters;
    bool active;      /* it was started, and its end has not been dealt with */
    bool outstanding; /* it was started, and mpi4py's handle has not been waited for */
    bool let_go;      /* the caller has its arrays back, so only a wait may write to them */
    bool watched;     /* the engine holds a reference until it has ended */
    bool deserted;    /* it failed because a rank had ended or left, perhaps this one */
    bool dropped, cancelled;
    unsigned long concluder;    /* the thread that is dealing with its end, or 0 */
    int64_t began, waited_from; /* only while tracing */
} Request;

/* The `source` of a request that has received nothing, as mpi4py numbers them. */
enum { NOBODY = -1, NO_SOURCE = -2 };

/* recipe_type.c: NULL with an exception. */
Recipe *recipe_of(PyObject *call);
PyObject *arguments_of(PyObject *call);

/* collective.c and message.c. They give a request that is bound. Where the arguments are not
 * `checked`, NULL with no exception asks for Python's help. */
Request *bind_collective(Context *context, Recipe *recipe, arguments *given);
Request *bind_message(Context *context, Recipe *recipe, arguments *given);

static inline Request *refuse(const arguments *given, int status)
{
    return given->checked ? (Request *)raise_status(status) : NULL;
}

/* shuffle.c. It cuts both sides, and makes the output. It refuses as those two do. */
bool cut_shuffle(const Recipe *recipe, arguments *given, rd_piece *blocks);

/* forms.c. The extent of a message that holds this array, and what a receive makes of that. */
uint64_t extent_of_array(PyArrayObject *array);
bool listen_for_form(Request *request);
PyObject *result_by_form(Request *request);

/* overlap.c. The number of the in-place form, counted from 1, or else 0. */
enum { STAGES_NEITHER = -1 };
int find_overlap(const Recipe *recipe, const rd_piece *blocks, int *staged_side);
bool blocks_are_apart(const rd_piece *blocks, int32_t count);
bool stage(Request *request, rd_piece *blocks, int32_t count, bool is_output);
void move_staged(const staging *staged);

/* outputs.c. They raise. */
typedef struct {
    int axis;
    size_t rows;
} resizing;
/* An array like another, but for the lengths of one or two axes. The second may be NULL. */
PyObject *new_output(PyArrayObject *like, resizing joined, const resizing *cut, bool keeps_shape);
/* Makes the counts that a request gives beside its result, and returns where they go. */
int64_t *new_counts(Request *request);
/* Sets the lengths of the output blocks that are copies of input blocks. */
void measure_copies(const rd_program *program, rd_piece *blocks);
/* Gives memory to output blocks that have only their lengths. */
bool give_memory(Request *request, const char *description);

/* request_type.c */
Request *request_new(Context *context, Recipe *recipe, Plan *plan, rd_op *op);
void hold_buffer(Request *request, int side, const buffer *from);
/* request_run.c. It takes over the reference. Gives the result if blocking, else the request. */
PyObject *request_launch(Request *request, PyObject *status);
/* The same for a blocking probe, which is withdrawn after a time and then gives None. */
PyObject *request_try(Request *request, PyObject *timeout);
/* request_functions.c. False if it is no receive, or a message has met it. */
bool request_cancel(Request *request);

/* mpi4py.c */
bool fill_status(PyObject *status, const Request *request);
PyObject *handle_on(PyTypeObject *type, PyObject *request); /* takes over the reference */

#endif
