/* Allocators for NumPy that keep the large blocks of dropped arrays, and use them again. A fresh
 * block costs more in page faults than a call takes to fill it.
 *
 * One gives private memory to results. Others give the job's shared memory to any array, and get it
 * from runtime/heap.py. The GIL guards them all. */
#include "binding.h"

#include <sys/syscall.h>
#include <unistd.h>

enum {
    RESULTS_FROM = 128 << 10, /* below this, malloc keeps what it gets back */
    SHARED_FROM = 32 << 10,
    CLEARED_UP_TO = 32 << 20, /* above this, zeros are fresh pages, which may never be touched */
};

typedef struct {
    rd_entry entry; /* by address while in use, and by capacity while spare */
    rd_node node;   /* among the spare ones */
    char *address;
    size_t capacity;
    PyObject *owner; /* keeps shared memory ours; NULL for NumPy's own */
    unsigned born;   /* `forks_made` when it was handed out */
} block;

typedef struct {
    PyDataMem_Handler handler;
    PyObject *source; /* gives an array of so many shared bytes, or None; NULL for private memory */
    size_t shortest, most_spare, spare_bytes;
    unsigned forks;
    rd_table used, spare;
    rd_node by_age;
} allocator;

static const PyDataMemAllocator *numpys;
static PyObject *for_results;
static unsigned forks_made;

static void count_fork_made(void) { forks_made++; }

/* ---- Blocks */

/* Eight sizes to each doubling, so that a block serves arrays of about its size. */
static size_t capacity_for(size_t bytes)
{
    size_t step = (size_t)1 << (60 - __builtin_clzll(bytes));
    return (bytes + step - 1) & -step;
}

static void release(block *spent)
{
    LOCK_BINDING;
    if (spent->owner)
        Py_DECREF(spent->owner);
    else
        numpys->free(numpys->ctx, spent->address, spent->capacity);
    PyMem_RawFree(spent);
}

static block *unspare(allocator *self, block *spare)
{
    rd_table_remove(&spare->entry);
    rd_list_remove(&spare->node);
    self->spare_bytes -= spare->capacity;
    return spare;
}

static void trim(allocator *self, size_t most)
{
    while (self->spare_bytes > most)
        release(unspare(self, RD_OWNER(self->by_age.next, block, node)));
}

static int raise_late(void *error) { return raise_object(error), -1; }

/* A signal's handler has raised in the main thread. The program hears of it once NumPy is done. */
static void put_off_exception(PyObject *source)
{
    PyObject *error = take_exception();
    if (syscall(SYS_gettid) == getpid() && Py_AddPendingCall(raise_late, error) == 0)
        return;
    raise_object(error);
    PyErr_WriteUnraisable(source);
}

/* NumPy expects no exception, so a failure only means private memory. */
static PyObject *ask_source(const allocator *self, size_t capacity)
{
    PyObject *pending = PyErr_Occurred() ? take_exception() : NULL;
    PyObject *array = PyObject_CallFunction(self->source, "n", (Py_ssize_t)capacity);
    if (!array && !PyErr_ExceptionMatches(PyExc_MemoryError))
        put_off_exception(self->source);
    PyErr_Clear();
    if (pending)
        raise_object(pending);
    if (array && !PyArray_CheckExact(array))
        Py_CLEAR(array);
    return array;
}

static block *fresh_block(allocator *self, size_t capacity)
{
    block *made = PyMem_RawCalloc(1, sizeof *made);
    if (made && !self->source)
        made->address = numpys->malloc(numpys->ctx, capacity);
    else if (made && (made->owner = ask_source(self, capacity)))
        made->address = PyArray_DATA((PyArrayObject *)made->owner);
    if (!made || !made->address) {
        PyMem_RawFree(made);
        return NULL;
    }
    made->capacity = capacity;
    return made;
}

/* The spare block that was dropped last, which is the warmest. */
static block *spare_block(allocator *self, size_t capacity)
{
    rd_entry *first = rd_table_first(&self->spare, capacity);
    return first ? unspare(self, RD_OWNER(first->twins.previous, block, entry.twins)) : NULL;
}

/* NULL leaves the request to NumPy. Shared memory is zeros when it is fresh. */
static char *take(allocator *self, size_t bytes, bool cleared)
{
    bool inherited = self->source && self->forks != forks;
    if (bytes < self->shortest || bytes > PY_SSIZE_T_MAX / 2 || inherited ||
        (cleared && !self->source))
        return NULL;
    LOCK_BINDING;
    size_t capacity = capacity_for(bytes);
    block *found = cleared && bytes > CLEARED_UP_TO ? NULL : spare_block(self, capacity);
    if (found && cleared)
        memset(found->address, 0, bytes);
    if (!found && !(found = fresh_block(self, capacity))) {
        trim(self, 0);
        return NULL;
    }
    found->born = forks_made;
    rd_table_add(&self->used, &found->entry, (uintptr_t)found->address);
    return found->address;
}

static block *block_at(const allocator *self, const void *address)
{
    rd_entry *entry = rd_table_first(&self->used, (uintptr_t)address);
    return entry ? RD_OWNER(entry, block, entry) : NULL;
}

/* ---- What NumPy calls */

static void *allocate(void *self, size_t bytes)
{
    char *address = take(self, bytes, false);
    return address ? address : numpys->malloc(numpys->ctx, bytes);
}

static void *allocate_zeros(void *self, size_t count, size_t size)
{
    size_t bytes;
    char *address = __builtin_mul_overflow(count, size, &bytes) ? NULL : take(self, bytes, true);
    return address ? address : numpys->calloc(numpys->ctx, count, size);
}

/* A fork may still use a shared block that was in use when it was made. The heap looks after that.
 */
static void give_back(void *context, void *address, size_t bytes)
{
    LOCK_BINDING;
    allocator *self = context;
    block *dropped = block_at(self, address);
    if (!dropped) {
        numpys->free(numpys->ctx, address, bytes);
        return;
    }
    rd_table_remove(&dropped->entry);
    if (dropped->capacity > self->most_spare || (dropped->owner && dropped->born != forks_made)) {
        release(dropped);
        return;
    }
    rd_table_add(&self->spare, &dropped->entry, dropped->capacity);
    rd_list_append(&self->by_age, &dropped->node);
    self->spare_bytes += dropped->capacity;
    trim(self, self->most_spare);
}

/* A private block that grows stays NumPy's from then on. */
static void *resize(allocator *self, void *address, size_t bytes)
{
    LOCK_BINDING;
    block *old = block_at(self, address);
    char *moved = address;
    if (!old || !old->owner) {
        if ((moved = numpys->realloc(numpys->ctx, address, bytes)) && old) {
            rd_table_remove(&old->entry);
            PyMem_RawFree(old);
        }
    } else if ((bytes > old->capacity || bytes < old->capacity / 2) &&
               (moved = allocate(self, bytes))) {
        memcpy(moved, address, rd_min(bytes, old->capacity));
        give_back(self, address, old->capacity);
    }
    return moved;
}

/* NumPy calls this one without the GIL too. */
static void *reallocate(void *self, void *address, size_t bytes)
{
    PyGILState_STATE state = PyGILState_Ensure();
    void *moved = resize(self, address, bytes);
    PyGILState_Release(state);
    return moved;
}

/* ---- Allocators */

static allocator *allocator_in(PyObject *capsule)
{
    return PyCapsule_GetPointer(capsule, "mem_handler");
}

/* Each array keeps its allocator, so no block is in use. */
static void destroy(PyObject *capsule)
{
    allocator *self = allocator_in(capsule);
    trim(self, 0);
    rd_table_free(&self->used);
    rd_table_free(&self->spare);
    Py_XDECREF(self->source);
    PyMem_RawFree(self);
}

static PyObject *new_allocator(PyObject *source, size_t most_spare)
{
    allocator *self = PyMem_RawMalloc(sizeof *self);
    if (!self)
        return PyErr_NoMemory();
    *self = (allocator){
        .handler = {"roundel", 1, {self, allocate, allocate_zeros, reallocate, give_back}},
        .shortest = source ? SHARED_FROM : RESULTS_FROM,
        .most_spare = most_spare,
        .forks = forks,
    };
    rd_table_init(&self->used);
    rd_table_init(&self->spare);
    rd_list_init(&self->by_age);
    PyObject *capsule = PyCapsule_New(self, "mem_handler", destroy);
    if (capsule)
        self->source = Py_XNewRef(source);
    else
        PyMem_RawFree(self);
    return capsule;
}

bool start_allocators(void)
{
    numpys = &((PyDataMem_Handler *)allocator_in(PyDataMem_DefaultHandler))->allocator;
    pthread_atfork(count_fork_made, NULL, NULL);
    return (for_results = new_allocator(NULL, SIZE_MAX));
}

/* An allocator that the program has set comes first. */
PyObject *new_result(PyArray_Descr *dtype, int axes, const npy_intp *shape)
{
    double bytes = (double)PyDataType_ELSIZE(dtype);
    for (int axis = 0; axis < axes; axis++)
        bytes *= (double)shape[axis];
    PyObject *usual = bytes < RESULTS_FROM ? NULL : PyDataMem_GetHandler();
    bool replaces = usual == PyDataMem_DefaultHandler;
    if (replaces)
        Py_XDECREF(PyDataMem_SetHandler(for_results));
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, dtype, axes, shape, NULL, NULL, 0, NULL);
    if (replaces) {
        PyObject *error = array ? NULL : take_exception();
        Py_XDECREF(PyDataMem_SetHandler(usual));
        if (error)
            raise_object(error);
    }
    Py_XDECREF(usual);
    return array;
}

static PyObject *empty_result(PyObject *Py_UNUSED(module), PyObject *args)
{
    LOCK_BINDING;
    PyArray_Dims shape = {NULL, 0};
    PyArray_Descr *dtype;
    bool fine =
        PyArg_ParseTuple(args, "O&O!", PyArray_IntpConverter, &shape, &PyArrayDescr_Type, &dtype);
    PyObject *array =
        fine ? new_result((PyArray_Descr *)Py_NewRef(dtype), shape.len, shape.ptr) : NULL;
    PyDimMem_FREE(shape.ptr);
    return array;
}

static PyObject *limit_spares(PyObject *Py_UNUSED(module), PyObject *args)
{
    LOCK_BINDING;
    Py_ssize_t most;
    PyObject *capsule = for_results;
    if (!PyArg_ParseTuple(args, "n|O!", &most, &PyCapsule_Type, &capsule))
        return NULL;
    allocator *self = allocator_in(capsule);
    trim(self, self->most_spare = rd_min(self->most_spare, (size_t)most));
    Py_RETURN_NONE;
}

static PyObject *shared_allocator(PyObject *Py_UNUSED(module), PyObject *args)
{
    LOCK_BINDING;
    PyObject *source;
    Py_ssize_t most_spare;
    return PyArg_ParseTuple(args, "On", &source, &most_spare)
               ? new_allocator(source, (size_t)most_spare)
               : NULL;
}

static PyObject *use_allocator(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    LOCK_BINDING;
    return allocator_in(capsule) ? PyDataMem_SetHandler(capsule) : NULL;
}

PyMethodDef allocator_functions[] = {
    {"empty_result", empty_result, METH_VARARGS, NULL},
    {"limit_spares", limit_spares, METH_VARARGS, NULL},
    {"shared_allocator", shared_allocator, METH_VARARGS, NULL},
    {"use_allocator", use_allocator, METH_O, NULL},
    {0},
};
