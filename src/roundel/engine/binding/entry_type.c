/* The one cache of calls, which lets a repeated call of any front end skip Python.
 *
 * An Entry wraps a method that checks its arguments and describes the call. The Caller remembers
 * the recipe under a key made from the arguments: of data its type and the shape of its rows, of
 * counts only that they are there, of a rank or a tag nothing, and of the rest the value or the
 * identity. So lengths, counts, layouts and addresses may all change within one recipe. A call that
 * cuts along one axis and joins along another has no rows, and is remembered by whole shapes. */
#include "call.h"

enum { MOST_PARAMETERS = 10, SETS = 128, WAYS = 4, NONE = 255 };

typedef struct {
    Recipe *recipe;
    call_key key;
} memory;

typedef struct {
    PyObject_HEAD
    Context *context;
    memory *(*memories)[WAYS];
} Caller;

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *describe, *names, *defaults, *read_options, *guards, *attributes, *weak_references;
    int positional, count, dialect, handles, typed;
    int required, role_count, fixed_count;
    int axes[2], axis_mask; /* the parameters that name the axis of each side */
    struct {
        uint8_t role, parameter;
    } roles[ROLES];
    uint8_t fixed[MOST_PARAMETERS]; /* the parameters that have no role */
} Entry;

/* ---- Keys */

static bool sort_arguments(const Entry *entry, PyObject *const *args, Py_ssize_t count,
                           PyObject *keywords, PyObject **sorted)
{
    if (count > entry->positional)
        return false;
    for (Py_ssize_t i = 0; i < entry->count; i++)
        sorted[i] = i < count ? args[i] : PyTuple_GET_ITEM(entry->defaults, i);
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        Py_ssize_t at = count;
        while (at < entry->count &&
               PyTuple_GET_ITEM(entry->names, at) != PyTuple_GET_ITEM(keywords, i))
            at++;
        if (at == entry->count)
            return false;
        sorted[at] = args[count + i];
    }
    for (Py_ssize_t i = count; i < entry->required; i++)
        if (sorted[i] == Py_Ellipsis) /* it has no default */
            return false;
    return true;
}

/* With the dialect COLUMNS, all the arguments count as one tuple in the place of the first. */
static PyObject *pack_arguments(const Entry *entry, PyObject *const *args, Py_ssize_t count,
                                PyObject **sorted)
{
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++)
        PyTuple_SET_ITEM(tuple, i, Py_NewRef(args[i]));
    for (Py_ssize_t i = 0; i < entry->count; i++)
        sorted[i] = i ? PyTuple_GET_ITEM(entry->defaults, i) : tuple;
    return tuple;
}

/* A number's word is odd, unlike an address. An mpi4py handle stands for what it refers to. */
static bool add_fixed(call_key *key, PyObject *argument, bool is_handle)
{
    int64_t number;
    if (argument == Py_None) {
        key_word(key, 0);
    } else if (read_integer(argument, &number)) {
        key_word(key, (uintptr_t)number << 1 | 1);
        return number == (int32_t)number;
    } else if (is_handle) {
        PyObject *impl = PyObject_GetAttr(argument, names._impl);
        if (!impl)
            return PyErr_Clear(), false;
        key_object(key, impl);
        key_object(key, Py_TYPE(argument)); /* a subclass may behave differently */
        Py_DECREF(impl); /* the handle keeps it, and a key is made anew before it is kept */
    } else {
        key_object(key, argument);
        /* Any other kind of number, such as an array with no axes, may change its value. */
        return !has_index(argument) || PyLong_Check(argument) ||
               PyArray_IsScalar(argument, Generic);
    }
    return true;
}

/* Python doesn't look at the data for MPI's null rank, so a negative peer has its own recipe. */
static void add_peer(call_key *key, PyObject *peer)
{
    int64_t number;
    if (peer != Py_None)
        key_word(key, read_integer(peer, &number) && number < 0 ? (uintptr_t)number : 0);
}

static void read_whole_array(PyObject *object, buffer *into, call_key *key)
{
    int first_word = key->words;
    read_array(object, into, key);
    key_shape(key, first_word, into, -1);
    for (int axis = 0; array_in(into) && axis < PyArray_NDIM(array_in(into)); axis++)
        key_word(key, (uintptr_t)PyArray_STRIDE(array_in(into), axis));
}

static void read_data(const Entry *entry, PyObject *object, buffer *into, call_key *key)
{
    if (entry->dialect == ARRAYS)
        read_array(object, into, key);
    else if (entry->dialect == SPECS)
        read_spec(object, into, key, entry->typed);
    else if (entry->dialect == TENSORS)
        read_tensors(object, into, key);
    else if (entry->dialect == WHOLE_ARRAYS)
        read_whole_array(object, into, key);
    else if (entry->dialect == COLUMNS)
        read_columns(object, into, key);
}

/* The axis whose length may change, or -1. */
static int64_t free_axis(const Entry *entry, PyObject *const *sorted, const buffer *data)
{
    int64_t axes[2];
    for (int side = 0; side < 2; side++) {
        if (!array_in(data) || !read_integer(sorted[entry->axes[side]], &axes[side]))
            return -1;
        axes[side] += axes[side] < 0 ? PyArray_NDIM(array_in(data)) : 0;
    }
    return axes[0] == axes[1] ? axes[0] : -1;
}

/* Gives a bit for each that differs from its default, or -1 if one can't be part of a key. */
static int add_all_fixed(const Entry *entry, PyObject *const *sorted, call_key *key)
{
    int chosen = 0;
    for (const uint8_t *at = entry->fixed; at < entry->fixed + entry->fixed_count; at++) {
        bool is_handle = entry->handles >> *at & 1;
        if (sorted[*at] == PyTuple_GET_ITEM(entry->defaults, *at) && !is_handle)
            continue;
        if (!add_fixed(key, sorted[*at], is_handle))
            return -1;
        chosen |= 1 << *at;
    }
    return chosen;
}

/* The buffers need releasing, even if this fails. */
static bool read_arguments(const Entry *entry, PyObject *const *sorted, arguments *given,
                           call_key *key)
{
    uintptr_t present = 0;
    for (int role = 0; role < ROLES; role++)
        given->roles[role] = Py_None;
    for (int i = 0; i < entry->role_count; i++) {
        PyObject *argument = given->roles[entry->roles[i].role] = sorted[entry->roles[i].parameter];
        present = present << 1 | (argument != Py_None);
    }
    key->words = key->objects = 0;
    key_word(key, (uintptr_t)entry);
    key_word(key, 0);
    int chosen = add_all_fixed(entry, sorted, key);
    key->word[1] = present << MOST_PARAMETERS | (uintptr_t)chosen;
    given->checked = false;
    for (int side = 0; side < 2; side++) {
        buffer *into = &given->buffers[side];
        into->kind = UNREADABLE;
        into->dialect = ARRAYS;
        into->owner = NULL;
        into->layout = NULL;
        into->boxes = NULL;
        int first_word = key->words;
        if (given->roles[side * PER_SIDE] != Py_None)
            read_data(entry, given->roles[side * PER_SIDE], into, key);
        if (chosen & entry->axis_mask)
            key_shape(key, first_word, into, free_axis(entry, sorted, into));
    }
    add_peer(key, given->roles[DEST]);
    add_peer(key, given->roles[SENDER]);
    for (int role = STATUS; role < ROLES; role++)
        if (given->roles[role] != Py_None)
            key_object(key, Py_TYPE(given->roles[role]));
    return chosen >= 0;
}

static void release_arguments(arguments *given)
{
    release_buffer(&given->buffers[0]);
    release_buffer(&given->buffers[1]);
}

/* ---- The cache */

static memory **set_of(const Caller *caller, const call_key *key)
{
    uint64_t hash = 0;
    for (int i = 0; i < key->words; i++)
        hash = (hash << 7 | hash >> 57) + key->word[i];
    return caller->memories[(hash * UINT64_C(0x9e3779b97f4a7c15) >> 32) % SETS];
}

static bool same_key(const call_key *a, const call_key *b)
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
    Py_DECREF(old->recipe);
    for (int i = 0; i < old->key.objects; i++)
        Py_DECREF(old->key.object[i]);
    PyMem_Free(old);
}

static memory *memory_of(const call_key *key, Recipe *recipe)
{
    memory *new = PyMem_Malloc(sizeof *new);
    if (!new)
        return NULL;
    *new = (memory){(Recipe *)Py_NewRef(recipe), *key};
    for (int i = 0; i < key->objects; i++)
        Py_INCREF(key->object[i]);
    return new;
}

/* It goes in front, and so hides any older recipe under the same key until that drops out. */
static void remember(Caller *caller, memory *new)
{
    if (!caller->memories && !(caller->memories = PyMem_Calloc(SETS, sizeof *caller->memories))) {
        forget(new);
        return;
    }
    memory **set = set_of(caller, &new->key), *old = set[WAYS - 1];
    memmove(set + 1, set, (WAYS - 1) * sizeof *set);
    set[0] = new;
    forget(old);
}

/* PyTorch passes options in a new object each time, so its fields are compared. */
static Recipe *recall(const Caller *caller, const call_key *key, PyObject *options)
{
    memory **set = caller->memories ? set_of(caller, key) : NULL;
    for (int way = 0; set && way < WAYS && set[way]; way++) {
        if (!same_key(&set[way]->key, key))
            continue;
        Recipe *recipe = (Recipe *)Py_NewRef(set[way]->recipe);
        if (!options ||
            (recipe->options && PyObject_RichCompareBool(options, recipe->options, Py_EQ) > 0))
            return recipe;
        PyErr_Clear();
        Py_DECREF(recipe);
    }
    return NULL;
}

/* ---- Running a call */

static Request *bind_call(Context *context, Recipe *recipe, arguments *given)
{
    return (recipe->planner ? bind_collective : bind_message)(context, recipe, given);
}

/* Gives a result or a request the face that the front end wants. */
static PyObject *wrapped(const Recipe *recipe, PyObject *caller, PyObject *value)
{
    PyObject *wrap = recipe->wrap, *face;
    if (!value || !wrap)
        return value;
    if (!PyType_Check(wrap))
        face = PyObject_CallFunctionObjArgs(wrap, caller, value, NULL);
    else if (PyType_IsSubtype((PyTypeObject *)wrap, &RequestHandleType))
        return handle_on((PyTypeObject *)wrap, value);
    else if ((face = PyObject_CallNoArgs(wrap)) && PyObject_SetAttr(face, names._impl, value) < 0)
        Py_CLEAR(face);
    Py_DECREF(value);
    return face;
}

static PyObject *launch(Caller *caller, const Recipe *recipe, Request *request,
                        PyObject *const *roles)
{
    if (!request)
        return NULL;
    return wrapped(recipe, (PyObject *)caller,
                   roles[TIMEOUT] == Py_None ? request_launch(request, roles[STATUS])
                                             : request_try(request, roles[TIMEOUT]));
}

/* With the arguments that Python has put into the call. */
static PyObject *run_checked(Caller *caller, Recipe *recipe, PyObject *call)
{
    arguments given = {.checked = true};
    for (int role = 0; role < ROLES; role++)
        given.roles[role] = role < OPTIONS ? PyTuple_GET_ITEM(arguments_of(call), role) : Py_None;
    for (int side = 0; side < 2 && !recipe->codec; side++)
        read_array(given.roles[side * PER_SIDE], &given.buffers[side], NULL);
    Request *request =
        context_usable(caller->context) ? bind_call(caller->context, recipe, &given) : NULL;
    release_arguments(&given);
    return launch(caller, recipe, request, given.roles);
}

static bool is_open(const Caller *caller)
{
    const Context *context = caller->context;
    return context && context->core && !context->engine->ended && !inherited(context->engine);
}

/* Runs the caller's own arguments by the recipe that is remembered, or else by `fresh`, which is
 * remembered if it fits. NULL with no exception if there is no such recipe, or it doesn't fit. */
static PyObject *run_directly(const Entry *entry, Caller *caller, PyObject *const *sorted,
                              Recipe *fresh)
{
    arguments given;
    call_key key;
    PyObject *options = NULL;
    Recipe *recipe = NULL;
    memory *new = NULL;
    if (read_arguments(entry, sorted, &given, &key) && is_open(caller)) {
        if (fresh)
            recipe = (new = memory_of(&key, fresh)) ? (Recipe *)Py_NewRef(fresh) : NULL;
        else if (!entry->read_options ||
                 (options = PyObject_CallOneArg(entry->read_options, given.roles[OPTIONS])))
            recipe = recall(caller, &key, options);
        else
            PyErr_Clear();
        Py_XDECREF(options);
    }
    Request *request = recipe ? bind_call(caller->context, recipe, &given) : NULL;
    release_arguments(&given);
    if (new && request)
        remember(caller, new);
    else
        forget(new);
    PyObject *result = launch(caller, recipe, request, given.roles);
    Py_XDECREF(recipe);
    return result;
}

static PyObject *run_described(const Entry *entry, Caller *caller, PyObject *const *sorted,
                               PyObject *call)
{
    Recipe *recipe = recipe_of(call);
    if (!recipe)
        return NULL;
    PyObject *result =
        sorted && recipe->repeats ? run_directly(entry, caller, sorted, recipe) : NULL;
    if (!result && !PyErr_Occurred())
        result = run_checked(caller, recipe, call);
    Py_DECREF(recipe);
    return result;
}

static PyObject *caller_run(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    LOCK_BINDING;
    if (count != 2 || !PyObject_TypeCheck(args[0], &CallerType) || !((Caller *)args[0])->context ||
        !Py_IS_TYPE(args[1], call_type))
        return PyErr_BadArgument(), NULL;
    return run_described(NULL, (Caller *)args[0], NULL, args[1]);
}

/* A class that derives from it has it among its first bases, which are quick to walk. */
static bool is_caller(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    while (type && type != &CallerType)
        type = type->tp_base;
    return type;
}

/* The method's `self`, or else its `_impl`. NULL with no exception if neither is a Caller. */
static Caller *caller_of(PyObject *self)
{
    if (is_caller(self))
        return (Caller *)Py_NewRef(self);
    PyObject *found = PyObject_GetAttr(self, names._impl);
    if (!found)
        PyErr_Clear();
    else if (!is_caller(found))
        Py_CLEAR(found);
    return (Caller *)found;
}

/* Also true if a guard raises. */
static bool is_guarded(const Entry *entry)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(entry->guards); i++) {
        PyObject *answer = PyObject_CallNoArgs(PyTuple_GET_ITEM(entry->guards, i));
        int guarded = answer ? PyObject_IsTrue(answer) : -1;
        Py_XDECREF(answer);
        if (guarded)
            return true;
    }
    return false;
}

static PyObject *describe(const Entry *entry, PyObject *const *args, size_t flagged,
                          PyObject *keywords)
{
    UNLOCK_BINDING;
    return PyObject_Vectorcall(entry->describe, args, flagged, keywords);
}

static PyObject *entry_call(Entry *entry, PyObject *const *args, size_t flagged, PyObject *keywords)
{
    LOCK_BINDING;
    Py_ssize_t count = PyVectorcall_NARGS(flagged);
    Caller *caller = count ? caller_of(args[0]) : NULL;
    PyObject *sorted[MOST_PARAMETERS], *result = NULL, *packed = NULL;
    bool is_sorted =
        caller && (entry->dialect == COLUMNS
                       ? !keywords && (packed = pack_arguments(entry, args + 1, count - 1, sorted))
                       : sort_arguments(entry, args + 1, count - 1, keywords, sorted));
    if (is_sorted && caller->memories && !is_guarded(entry))
        result = run_directly(entry, caller, sorted, NULL);
    if (!result && !PyErr_Occurred()) {
        result = describe(entry, args, flagged, keywords);
        if (result && Py_IS_TYPE(result, call_type))
            Py_SETREF(result, caller && caller->context
                                  ? run_described(entry, caller, is_sorted ? sorted : NULL, result)
                                  : (PyErr_BadArgument(), NULL));
    }
    Py_XDECREF(packed);
    Py_XDECREF(caller);
    return result;
}

/* ---- The types */

static bool take_roles(Entry *self, const char *roles)
{
    for (uint8_t role = 0; role < ROLES; role++) {
        uint8_t at = (uint8_t)roles[role];
        if (at != NONE && at >= self->count)
            return false;
        self->roles[self->role_count].role = role;
        self->roles[self->role_count].parameter = at;
        self->role_count += at != NONE;
    }
    for (uint8_t at = 0; at < self->count; at++) {
        if (!memchr(roles, at, ROLES))
            self->fixed[self->fixed_count++] = at;
        if (PyTuple_GET_ITEM(self->defaults, at) == Py_Ellipsis)
            self->required = at + 1;
    }
    for (int side = 0; side < 2 && self->axes[0] != NONE; side++) {
        if (self->axes[side] < 0 || self->axes[side] >= self->count)
            return false;
        self->axis_mask |= 1 << self->axes[side];
    }
    return true;
}

static PyObject *entry_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    LOCK_BINDING;
    Entry parsed = {.vectorcall = (vectorcallfunc)entry_call};
    const char *roles;
    Py_ssize_t role_count;
    if (!PyArg_ParseTuple(args, "OO!O!iy#iipO(ii)O!", &parsed.describe, &PyTuple_Type,
                          &parsed.names, &PyTuple_Type, &parsed.defaults, &parsed.positional,
                          &roles, &role_count, &parsed.dialect, &parsed.handles, &parsed.typed,
                          &parsed.read_options, parsed.axes, parsed.axes + 1, &PyTuple_Type,
                          &parsed.guards))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(parsed.names);
    parsed.count = (int)count;
    if (count > MOST_PARAMETERS || count != PyTuple_GET_SIZE(parsed.defaults) ||
        parsed.positional > count || role_count != ROLES || !take_roles(&parsed, roles))
        return PyErr_BadArgument(), NULL;
    Entry *self = (Entry *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    parsed.ob_base = self->ob_base;
    *self = parsed;
    Py_INCREF(self->describe);
    Py_INCREF(self->names);
    Py_INCREF(self->defaults);
    Py_INCREF(self->guards);
    self->read_options = self->read_options == Py_None ? NULL : Py_NewRef(self->read_options);
    return (PyObject *)self;
}

static void entry_dealloc(Entry *self)
{
    if (self->weak_references)
        PyObject_ClearWeakRefs((PyObject *)self);
    Py_XDECREF(self->describe);
    Py_XDECREF(self->names);
    Py_XDECREF(self->defaults);
    Py_XDECREF(self->guards);
    Py_XDECREF(self->read_options);
    Py_XDECREF(self->attributes);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *entry_get(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(owner))
{
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

/* As a function is: pickled by its name, and never copied. */
static PyObject *entry_reduce(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    return PyObject_GetAttrString(self, "__qualname__");
}

static PyMethodDef entry_methods[] = {{"__reduce__", entry_reduce, METH_NOARGS, NULL}, {0}};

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
    .tp_weaklistoffset = offsetof(Entry, weak_references),
    .tp_methods = entry_methods,
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = entry_get,
    .tp_getset = entry_attributes,
    .tp_new = entry_new,
    .tp_dealloc = (destructor)entry_dealloc,
};

static int caller_init(Caller *self, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    LOCK_BINDING;
    Context *context;
    if (!PyArg_ParseTuple(args, "O!", &ContextType, &context))
        return -1;
    if (self->context)
        return PyErr_BadArgument(), -1;
    self->context = (Context *)Py_NewRef(context);
    return 0;
}

static int caller_traverse(Caller *self, visitproc visit, void *arg)
{
    Py_VISIT(self->context);
    for (int set = 0; self->memories && set < SETS; set++)
        for (int way = 0; way < WAYS && self->memories[set][way]; way++)
            Py_VISIT(self->memories[set][way]->recipe);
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

static PyObject *context_of(PyObject *Py_UNUSED(module), PyObject *object)
{
    LOCK_BINDING;
    Context *context = PyObject_TypeCheck(object, &CallerType)    ? ((Caller *)object)->context
                       : PyObject_TypeCheck(object, &RequestType) ? ((Request *)object)->context
                                                                  : NULL;
    return context ? Py_NewRef(context) : (PyErr_BadArgument(), NULL);
}

PyMethodDef caller_functions[] = {
    {"run", METHOD(caller_run), METH_FASTCALL, NULL},
    {"group_of", context_of, METH_O, NULL},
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
};
