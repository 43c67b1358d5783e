/* Let a repeated call skip Python.
 *
 * An Entry wraps a method that checks its arguments and describes the call. The Entry runs that
 * description, and the Caller remembers its plan under a key made from the arguments: of an array
 * its dtype, layout and row shape, of a table of counts only that it is there, and of anything
 * else its value or identity. */
#include "binding.h"

#include <structmember.h>

enum { MOST_PARAMETERS = 10, KEY_WORDS = 24, SETS = 128, WAYS = 4 };
enum role { OTHER = -1, X, OUT, FIRST_TABLE }; /* the rest of the GIVEN roles are tables too */
enum { CALL_PLAN, CALL_GIVEN, CALL_RESULT, CALL_BEFORE, CALL_AFTER, CALL_REPEATS, CALL_FIELDS };

typedef struct {
    int words, objects;
    uintptr_t word[KEY_WORDS];
    PyObject *object[MOST_PARAMETERS]; /* kept alive, so that their addresses stay theirs */
} key;

typedef struct {
    Plan *plan;
    key key;
} memory;

typedef struct {
    PyObject_HEAD
    Context *context;
    int mode;
    memory *(*memories)[WAYS];
} Caller;

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *describe, *names, *attributes;
    int positional, count;
    int8_t roles[MOST_PARAMETERS];
} Entry;

/* ---- Keys */

static bool sort_arguments(const Entry *entry, PyObject *const *args, Py_ssize_t count,
                           PyObject *keywords, PyObject **sorted)
{
    if (count > entry->positional)
        return false;
    for (Py_ssize_t i = 0; i < entry->count; i++)
        sorted[i] = i < count ? args[i] : NULL;
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        Py_ssize_t at = count;
        while (at < entry->count &&
               PyTuple_GET_ITEM(entry->names, at) != PyTuple_GET_ITEM(keywords, i))
            at++;
        if (at == entry->count)
            return false;
        sorted[at] = args[count + i];
    }
    return true;
}

static void add_object(key *key, PyObject *object)
{
    key->object[key->objects++] = object;
    key->word[key->words++] = (uintptr_t)object;
}

static bool add_array(key *key, PyArrayObject *array)
{
    int axes = PyArray_CheckExact(array) ? PyArray_NDIM(array) : NPY_MAXDIMS;
    if (axes > (KEY_WORDS - MOST_PARAMETERS) / 2 - 1)
        return false;
    int flags = PyArray_FLAGS(array) & NPY_ARRAY_CARRAY;
    uint64_t rows = axes ? (uint64_t)PyArray_DIM(array, 0) : 1;
    add_object(key, (PyObject *)PyArray_DESCR(array));
    key->word[key->words++] = (uintptr_t)(flags << 16 | axes << 8 | __builtin_clzll(2 * rows + 1));
    for (int axis = 1; axis < axes; axis++)
        key->word[key->words++] = (uintptr_t)PyArray_DIM(array, axis);
    return true;
}

/* Odd, unlike an address. Negative and huge numbers all count as -1, which no call takes. */
static uintptr_t word_of_integer(PyObject *integer)
{
    int overflow;
    long value = PyLong_AsLongAndOverflow(integer, &overflow);
    return (uintptr_t)(value < 0 ? -1 : value) << 1 | 1;
}

static bool make_key(const Entry *entry, PyObject *const *sorted, key *key)
{
    key->word[0] = (uintptr_t)entry;
    key->words = 1;
    key->objects = 0;
    for (int i = 0; i < entry->count; i++) {
        PyObject *argument = sorted[i];
        int role = entry->roles[i];
        if (!argument || argument == Py_None)
            key->word[key->words++] = (uintptr_t)argument;
        else if (role >= FIRST_TABLE)
            key->word[key->words++] = 2;
        else if (role != OTHER && !add_array(key, (PyArrayObject *)argument))
            return false;
        else if (role == OTHER && PyLong_CheckExact(argument))
            key->word[key->words++] = word_of_integer(argument);
        else if (role == OTHER)
            add_object(key, argument);
    }
    return true;
}

static memory **set_of(const Caller *caller, const key *key)
{
    uint64_t hash = 0;
    for (int i = 0; i < key->words; i++)
        hash = (hash << 7 | hash >> 57) + key->word[i];
    return caller->memories[(hash * UINT64_C(0x9e3779b97f4a7c15) >> 32) % SETS];
}

static bool same_key(const key *a, const key *b)
{
    bool same = a->words == b->words;
    for (int i = 0; same && i < a->words; i++)
        same = a->word[i] == b->word[i];
    return same;
}

static void forget(memory *old)
{
    if (!old)
        return;
    Py_DECREF(old->plan);
    for (int i = 0; i < old->key.objects; i++)
        Py_DECREF(old->key.object[i]);
    PyMem_Free(old);
}

static void remember(Caller *caller, const key *key, Plan *plan)
{
    if (!caller->memories && !(caller->memories = PyMem_Calloc(SETS, sizeof *caller->memories)))
        return;
    memory **set = set_of(caller, key), *new;
    for (int way = 0; way < WAYS && set[way]; way++)
        if (set[way]->plan == plan && same_key(&set[way]->key, key))
            return;
    if (!(new = PyMem_Malloc(sizeof *new)))
        return;
    *new = (memory){(Plan *)Py_NewRef(plan), *key};
    for (int i = 0; i < key->objects; i++)
        Py_INCREF(key->object[i]);
    memory *old = set[WAYS - 1];
    memmove(set + 1, set, (WAYS - 1) * sizeof *set);
    set[0] = new;
    forget(old);
}

/* ---- Running a call */

static Request *request_for(Caller *caller, Plan *plan)
{
    return request_new(caller->context, plan, rd_op_new(&plan->program->core), caller->mode);
}

static PyObject *optional(PyObject *object) { return object == Py_None ? NULL : Py_NewRef(object); }

static bool is_call(PyObject *object)
{
    if (!Py_IS_TYPE(object, call_type) || PyTuple_GET_SIZE(object) != CALL_FIELDS)
        return false;
    PyObject *plan = PyTuple_GET_ITEM(object, CALL_PLAN),
             *given = PyTuple_GET_ITEM(object, CALL_GIVEN);
    return Py_IS_TYPE(plan, &PlanType) && ((Plan *)plan)->program && PyTuple_Check(given) &&
           PyTuple_GET_SIZE(given) == GIVEN;
}

static PyObject *caller_run(Caller *self, PyObject *call)
{
    if (!self->context || !is_call(call))
        return PyErr_BadArgument(), NULL;
    PyObject **fields = &PyTuple_GET_ITEM(call, 0);
    Request *request =
        context_usable(self->context) ? request_for(self, (Plan *)fields[CALL_PLAN]) : NULL;
    if (!request)
        return NULL;
    request->result = Py_NewRef(fields[CALL_RESULT]);
    request->before = optional(fields[CALL_BEFORE]);
    request->after = optional(fields[CALL_AFTER]);
    enum rd_status status = bind_given(request, &PyTuple_GET_ITEM(fields[CALL_GIVEN], 0));
    if (status == RD_OK)
        return request_launch(request, self->mode);
    Py_DECREF(request);
    return raise_status(status);
}

/* A bound request, if a remembered plan fits. NULL with no exception otherwise. */
static Request *recall(Caller *caller, const Entry *entry, PyObject *const *sorted, const key *key)
{
    Engine *engine = caller->context->engine;
    if (!caller->memories || !caller->context->core || engine->ended || inherited(engine))
        return NULL;
    PyObject *by_role[1 + GIVEN] = {Py_None, Py_None, Py_None, Py_None, Py_None, Py_None, Py_None};
    for (int i = 0; i < entry->count; i++)
        if (entry->roles[i] != OTHER && sorted[i])
            by_role[1 + entry->roles[i]] = sorted[i];
    memory **set = set_of(caller, key);
    for (int way = 0; way < WAYS && set[way]; way++) {
        if (!same_key(&set[way]->key, key))
            continue;
        Plan *plan = set[way]->plan;
        rd_op *spare = caller->mode == PERSISTENT ? NULL : plan->spare;
        if (spare)
            plan->spare = NULL;
        Request *request = spare ? request_new(caller->context, plan, spare, caller->mode)
                                 : request_for(caller, plan);
        if (!request)
            return PyErr_Clear(), NULL;
        PyObject *given[GIVEN];
        for (int i = 0; i < GIVEN; i++)
            given[i] = by_role[1 + request->plan->sources[i]];
        if (bind_repeat(request, given, spare) == RD_OK)
            return request;
        Py_DECREF(request);
    }
    return NULL;
}

static PyObject *call_entry(Entry *entry, PyObject *const *args, size_t count, PyObject *keywords,
                            PyObject *const *sorted)
{
    Caller *caller = (Caller *)args[0];
    key key;
    bool has_key = sorted && make_key(entry, sorted, &key);
    Request *request = has_key ? recall(caller, entry, sorted, &key) : NULL;
    if (request)
        return request_launch(request, caller->mode);

    PyObject *call = PyObject_Vectorcall(entry->describe, args, count, keywords);
    if (!call || !is_call(call))
        return call;
    if (has_key && PyTuple_GET_ITEM(call, CALL_REPEATS) == Py_True && make_key(entry, sorted, &key))
        remember(caller, &key, (Plan *)PyTuple_GET_ITEM(call, CALL_PLAN));
    PyObject *result = caller_run(caller, call);
    Py_DECREF(call);
    return result;
}

static PyObject *entry_call(Entry *entry, PyObject *const *args, size_t flagged, PyObject *keywords)
{
    Py_ssize_t count = PyVectorcall_NARGS(flagged);
    if (count < 1 || !PyObject_TypeCheck(args[0], &CallerType) || !((Caller *)args[0])->context)
        return PyObject_Vectorcall(entry->describe, args, flagged, keywords);
    PyObject *sorted[MOST_PARAMETERS];
    if (!sort_arguments(entry, args + 1, count - 1, keywords, sorted))
        return call_entry(entry, args, flagged, keywords, NULL);
    PyObject *x = entry->count && entry->roles[0] == X ? sorted[0] : NULL;
    if (!x || PyArray_CheckExact(x) ||
        !(PyFloat_CheckExact(x) || PyLong_CheckExact(x) || PyArray_IsScalar(x, Number)))
        return call_entry(entry, args, flagged, keywords, sorted);

    /* A number goes by the key of a read-only 0-d array. */
    if (!(sorted[0] = PyArray_FROM_O(x)))
        return NULL;
    PyArray_CLEARFLAGS((PyArrayObject *)sorted[0], NPY_ARRAY_WRITEABLE);
    PyObject *result = call_entry(entry, args, flagged, keywords, sorted);
    Py_DECREF(sorted[0]);
    return result;
}

/* ---- The types */

static PyObject *entry_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *describe, *names;
    const char *roles;
    Py_ssize_t count;
    int positional;
    if (!PyArg_ParseTuple(args, "OO!iy#", &describe, &PyTuple_Type, &names, &positional, &roles,
                          &count))
        return NULL;
    if (count >= MOST_PARAMETERS || count != PyTuple_GET_SIZE(names) || positional > count)
        return PyErr_BadArgument(), NULL;
    Entry *self = (Entry *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->vectorcall = (vectorcallfunc)entry_call;
    self->describe = Py_NewRef(describe);
    self->names = Py_NewRef(names);
    self->positional = positional;
    self->count = (int)count;
    for (int i = 0; i < MOST_PARAMETERS; i++)
        self->roles[i] = i < count && (uint8_t)roles[i] < GIVEN ? (int8_t)roles[i] : OTHER;
    return (PyObject *)self;
}

static void entry_dealloc(Entry *self)
{
    Py_XDECREF(self->describe);
    Py_XDECREF(self->names);
    Py_XDECREF(self->attributes);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *entry_get(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(owner))
{
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

static PyGetSetDef entry_attributes[] = {
    {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, NULL, NULL},
    {0},
};

PyTypeObject EntryType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.Entry",
    .tp_basicsize = sizeof(Entry),
    .tp_flags = Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_vectorcall_offset = offsetof(Entry, vectorcall),
    .tp_dictoffset = offsetof(Entry, attributes),
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = entry_get,
    .tp_getset = entry_attributes,
    .tp_new = entry_new,
    .tp_dealloc = (destructor)entry_dealloc,
};

static int caller_init(Caller *self, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    Context *context;
    if (!PyArg_ParseTuple(args, "O!i", &ContextType, &context, &self->mode))
        return -1;
    if (self->context || self->mode < 0 || self->mode >= MODES)
        return PyErr_BadArgument(), -1;
    self->context = (Context *)Py_NewRef(context);
    return 0;
}

static int caller_traverse(Caller *self, visitproc visit, void *arg)
{
    Py_VISIT(self->context);
    return 0;
}

static void caller_dealloc(Caller *self)
{
    PyObject_GC_UnTrack(self);
    for (int set = 0; self->memories && set < SETS; set++)
        for (int way = 0; way < WAYS; way++)
            forget(self->memories[set][way]);
    PyMem_Free(self->memories);
    Py_XDECREF(self->context);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef caller_methods[] = {{"_run", METHOD(caller_run), METH_O, NULL}, {0}};

static PyMemberDef caller_members[] = {
    {"_group", T_OBJECT_EX, offsetof(Caller, context), READONLY, NULL},
    {"_mode", T_INT, offsetof(Caller, mode), READONLY, NULL},
    {0},
};

PyTypeObject CallerType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.Caller",
    .tp_basicsize = sizeof(Caller),
    .tp_flags = Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = (traverseproc)caller_traverse,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)caller_init,
    .tp_dealloc = (destructor)caller_dealloc,
    .tp_methods = caller_methods,
    .tp_members = caller_members,
};
