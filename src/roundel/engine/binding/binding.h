/* The engine's Python types. _native.pyi describes them.
 *
 * A thread may take the engine's lock while it holds the GIL, but never the other way round. */
#ifndef RD_BINDING_H
#define RD_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL roundel_numpy
#ifndef RD_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "../core/engine.h"

#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

enum mode { BLOCKING, NONBLOCKING, PERSISTENT, MODES };

/* Each side of a call is given as an array, and its counts and displacements. */
enum { ARRAY, COUNTS, DISPLS, PER_SIDE, GIVEN = 2 * PER_SIDE };

typedef struct {
    PyObject_HEAD
    rd_engine *core;
    unsigned forks; /* `forks` when it was made */
    bool ended, has_thread;
    int64_t first_wait;   /* nanoseconds before the supervisor takes over a wait */
    PyObject *supervisor; /* comm/supervisor.py */
    PyObject *tracer;     /* comm/trace.py, or NULL */
    PyObject *orphans;    /* running requests that their callers dropped */
    Py_ssize_t sweep_at;
} Engine;

typedef struct {
    PyObject_HEAD
    Engine *engine;
    rd_context *core; /* NULL once closed */
} Context;

typedef struct {
    PyObject_HEAD
    rd_program core;
} Program;

/* All that is fixed about a kind of call. */
typedef struct {
    PyObject_HEAD
    Program *program; /* NULL for point-to-point */
    rd_signature signature;
    rd_reducer reducer;
    PyObject *operator; /* the ufunc that owns the loop, or the callback */
    size_t row_bytes, grain;
    int lead; /* the side whose lengths all ranks know, or -1 */
    bool uneven[2];
    /* The rest lets a repeated call skip Python. See arrays.c. */
    int sources[GIVEN];
    int own, shift, size_class;
    bool in_place, keeps_shape, returns;
    rd_op *spare;             /* from the last such call, still bound */
    rd_piece spare_arrays[2]; /* to these */
    rd_experience experience[RD_SIZE_CLASSES][2];
} Plan;

typedef struct {
    PyObject_HEAD
    rd_op *op; /* NULL once a one-off request has ended, or a persistent one is closed */
    Context *context;
    Plan *plan;
    PyObject *arrays[2], *result, *before, *after, *error, *weak_references;
    rd_piece pieces[2]; /* the arrays' memory, if `reusable` */
    bool reusable;      /* bind_repeat bound the operation, so it can serve as the plan's spare */
    int waiters;
    bool started;            /* at least once, so that `result` may hold something */
    bool active;             /* it was started, and its end has not been dealt with */
    bool let_go;             /* the caller has its arrays back, so only a wait may write to them */
    unsigned long concluder; /* the thread that is dealing with its end, or 0 */
    bool unwraps;            /* the result is a new 0-d array, which stands for a scalar */
    int32_t source, tag;
    size_t received;
    int64_t began, waited_from; /* only while tracing */
} Request;

extern PyTypeObject EngineType, ContextType, ProgramType, PlanType, RequestType, RepeatableType,
    CallerType, EntryType, RouteType;

/* module.c */
extern unsigned forks;
extern PyTypeObject *request_types[MODES], *call_type;
PyObject *raise_status(enum rd_status status);
PyObject *fault_to_tuple(const rd_fault *fault);

/* In a forked child the engine's memory is gone, and its lock may be held for ever. */
static inline bool inherited(const Engine *engine) { return engine->forks != forks; }

/* engine_type.c */
bool engine_usable(Engine *engine);
/* Waits with the GIL released, running Python operators on the way. False with an exception. */
bool engine_wait(Engine *engine, const rd_goal *goal);
PyObject *engine_wait_any(Engine *engine, PyObject *args);

/* context_type.c */
bool context_usable(Context *context);

/* arrays.c: these return RD_OK, RD_BAD_BLOCKS or RD_NO_MEMORY, and set no exception. */
enum rd_status bind_given(Request *request, PyObject *const given[GIVEN]);
enum rd_status bind_repeat(Request *request, PyObject *const given[GIVEN], bool is_spare);
bool piece_of_array(PyObject *array, bool writable, rd_piece *piece);

/* request_*.c */
Request *request_new(Context *context, Plan *plan, rd_op *op, enum mode mode);
/* Takes over the reference to a bound request. Gives the result if blocking, else the request. */
PyObject *request_launch(Request *request, enum mode mode);
void request_abort(Request *request, int code, const char *text, int rank);
void sweep_orphans(Engine *engine);

#endif
