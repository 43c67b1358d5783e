/* The engine's Python types. _native.pyi describes them.
 *
 * A thread may take the engine's lock while it holds the GIL, but never the other way round.
 * On free-threaded Python, read "the GIL" as the lock of threads.h. */
#ifndef RD_BINDING_H
#define RD_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL roundel_numpy
#ifndef RD_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "../core/engine.h"
#include "threads.h"

#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

enum mode { BLOCKING, NONBLOCKING, PERSISTENT, MODES };

/* The binding's own reasons to refuse, which follow on from `enum rd_status`. */
enum { UNEQUAL_BLOCKS = RD_ENDED + 1, SHORT_OUTPUT, STILL_ACTIVE, CLOSED_REQUEST };

typedef struct {
    PyObject_HEAD
    rd_engine *core;
    unsigned forks; /* `forks` when it was made */
    bool ended, has_thread;
    int64_t first_wait;     /* nanoseconds before the supervisor takes over a wait */
    int64_t next_poll_note; /* when the supervisor next hears of a poll */
    PyObject *supervisor;   /* runtime/supervisor.py */
    PyObject *tracer;       /* runtime/trace.py, or NULL */
    size_t watched; /* requests that were dropped or given a callback, and have yet to end */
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

/* A program with its signature and its operator; or the signature of a message. */
typedef struct {
    PyObject_HEAD
    Program *program; /* NULL for point-to-point */
    rd_signature signature;
    rd_reducer reducer;
    PyObject *operator; /* the ufunc that owns the loop, or the callback */
    size_t grain;
    rd_op *spare;     /* from the last call, and still bound to its blocks */
    uint64_t binding; /* names those, if a recipe can find them again without cutting; else 0 */
    rd_experience experience[RD_SIZE_CLASSES][RD_TRAFFIC_KINDS];
} Plan;

extern PyTypeObject EngineType, ContextType, ProgramType, PlanType, RouteType, GlooRouteType,
    LayoutType, BufferType, ExporterType, RecipeType, CallerType, EntryType, RequestType,
    RepeatableType, RequestHandleType, PersistentHandleType, TypeMapType, TypeRecordType,
    TypeHandleType;
extern PyTypeObject HandleTableType, RelayType;
extern PyMethodDef fold_functions[], relay_functions[], route_functions[];
extern PyMethodDef raw_memory_functions[], request_functions[], caller_functions[],
    mpi4py_functions[], typemap_functions[], datatype_functions[], form_functions[];

/* ---- module.c */

extern unsigned forks;
extern PyTypeObject *call_type;

/* The attributes that are looked up in each call. */
#define EACH_NAME(X)                                                                               \
    X(_impl)                                                                                       \
    X(_null)                                                                                       \
    X(_words)                                                                                      \
    X(nbytes)                                                                                      \
    X(untyped_storage)                                                                             \
    X(layout)                                                                                      \
    X(dumps)                                                                                       \
    X(loads)                                                                                       \
    X(protocol) X(out_of_band) X(is_neg) X(is_conj) X(storage_offset) X(__dlpack_c_exchange_api__)
#define DECLARE_NAME(name) PyObject *name;
extern struct names {
    EACH_NAME(DECLARE_NAME)
} names;

/* The exception for a status, whose words may use two numbers. raise_status returns NULL. */
PyObject *refusal(int status, size_t first, size_t second);
PyObject *raise_status(int status);
PyObject *raise_object(PyObject *error); /* takes over the reference */
PyObject *take_exception(void);
PyObject *fault_to_tuple(const rd_fault *fault);

/* In a forked child the engine's memory is gone, and its lock may be held for ever. */
static inline bool inherited(const Engine *engine) { return engine->forks != forks; }

bool engine_usable(Engine *engine);
bool context_usable(Context *context);

/* ---- mending.c */

PyObject *engine_tally(Engine *engine, PyObject *ignored);
PyObject *engine_mend(Engine *engine, PyObject *args);

/* ---- allocator.c */

extern PyMethodDef allocator_functions[];
bool start_allocators(void);
/* An ordinary array, in the memory of a dropped one if it is large. It takes over `dtype`. */
PyObject *new_result(PyArray_Descr *dtype, int axes, const npy_intp *shape);

static inline PyObject *new_bytes(size_t count)
{
    return new_result(PyArray_DescrFromType(NPY_UINT8), 1, &(npy_intp){(npy_intp)count});
}

/* ---- datatype_type.c and specs.c */

bool is_predefined_type(PyObject *impl);
PyObject *use_type_codes(PyObject *module, PyObject *codes);

/* ---- waiting.c */

/* Waits with the GIL released, and on the way does what needs it. False with an exception. */
bool engine_wait(Engine *engine, const rd_goal *goal);
PyObject *engine_wait_any(Engine *engine, PyObject *args);
/* Deals with the end of the watched requests that have ended. */
void attend_to_ended(Engine *engine);

#endif
