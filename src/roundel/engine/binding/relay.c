/* Put entries into the classes of the real mpi4py. compat/mpi4py/accel/ builds on these types.
 *
 * A HandleTable is the `_impl` of a class whose instances hold a handle of MPI's, and so lets an
 * entry read them as it does the stand-in's. A Relay is a method that goes to an entry, or else to
 * mpi4py's own method. */
#include "binding.h"

enum { MOST_ARGUMENTS = 8 };

typedef struct {
    PyObject_HEAD
    PyTypeObject *owner;
    PyObject *known;   /* a dict, by handle */
    PyObject *missing; /* gets an instance and its handle, and gives its impl */
    int width;         /* of a handle, which comes first in an instance */
} HandleTable;

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *entry, *original, *declined, *attributes;
    HandleTable *comms, *ops;
    PyObject *spellings; /* pairs: a function, and the operator that it stands for */
    Py_ssize_t op_at;    /* the operator's place among the arguments, or 0 */
    int looks;           /* the least of `looks_owed` after a call that the entry has served */
} Relay;

/* How often a probe tries again before it says that there is nothing. Relaxed: threads that count
 * on each other's calls are ordered by other means. */
static _Atomic int looks_owed;

/* ---- Tables */

static PyObject *impl_of(const HandleTable *self, PyObject *object)
{
    if (!PyObject_TypeCheck(object, self->owner))
        Py_RETURN_NONE;
    const void *field = object + 1;
    PyObject *handle =
        PyLong_FromSsize_t(self->width == 4 ? *(const int32_t *)field : *(const Py_ssize_t *)field);
    if (!handle)
        return NULL;
    PyObject *impl = Py_XNewRef(PyDict_GetItemWithError(self->known, handle));
    if (!impl && !PyErr_Occurred())
        impl = PyObject_CallFunctionObjArgs(self->missing, object, handle, NULL);
    Py_DECREF(handle);
    return impl;
}

static PyObject *table_get(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(owner))
{
    return instance && instance != Py_None ? impl_of((HandleTable *)self, instance)
                                           : Py_NewRef(self);
}

static PyObject *table_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    LOCK_BINDING;
    HandleTable parsed;
    if (!PyArg_ParseTuple(args, "O!iO!O", &PyType_Type, &parsed.owner, &parsed.width, &PyDict_Type,
                          &parsed.known, &parsed.missing))
        return NULL;
    if ((parsed.width != 4 && parsed.width != sizeof(Py_ssize_t)) ||
        parsed.owner->tp_basicsize < (Py_ssize_t)sizeof(PyObject) + parsed.width)
        return PyErr_BadArgument(), NULL;
    HandleTable *self = (HandleTable *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    parsed.ob_base = self->ob_base;
    *self = parsed;
    Py_INCREF(self->owner);
    Py_INCREF(self->known);
    Py_INCREF(self->missing);
    return (PyObject *)self;
}

static void table_dealloc(HandleTable *self)
{
    Py_DECREF(self->owner);
    Py_DECREF(self->known);
    Py_DECREF(self->missing);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject HandleTableType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.HandleTable",
    .tp_basicsize = sizeof(HandleTable),
    .tp_descr_get = table_get,
    .tp_new = table_new,
    .tp_dealloc = (destructor)table_dealloc,
};

/* ---- Relays */

static PyObject **operator_among(const Relay *self, PyObject **args, Py_ssize_t count,
                                 PyObject *keywords)
{
    if (count > self->op_at)
        return args + self->op_at;
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++)
        if (!PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, i), "op"))
            return args + count + i;
    return NULL;
}

/* 1 if the operator has an impl, and -1 with an exception. It may respell the argument. */
static int takes_operator(const Relay *self, PyObject **op)
{
    for (Py_ssize_t i = 0; i + 1 < PyTuple_GET_SIZE(self->spellings); i += 2)
        if (*op == PyTuple_GET_ITEM(self->spellings, i))
            *op = PyTuple_GET_ITEM(self->spellings, i + 1);
    PyObject *impl = impl_of(self->ops, *op);
    Py_XDECREF(impl); /* the table keeps it */
    return impl ? impl != Py_None : -1;
}

/* NULL with no exception if the call is mpi4py's. */
static PyObject *try_entry(const Relay *self, PyObject *const *args, Py_ssize_t count,
                           PyObject *keywords)
{
    Py_ssize_t all = count + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    if (!count || all > MOST_ARGUMENTS)
        return NULL;
    PyObject *own[MOST_ARGUMENTS], *result = NULL;
    memcpy(own, args, (size_t)all * sizeof *own);
    PyObject **op = self->op_at ? operator_among(self, own, count, keywords) : NULL;
    if ((op && takes_operator(self, op) <= 0) || !(own[0] = impl_of(self->comms, args[0])))
        return NULL;
    if (!PyUnicode_CheckExact(own[0]) && own[0] != Py_None) /* a text says why it has no caller */
        result = PyObject_Vectorcall(self->entry, own, (size_t)count, keywords);
    Py_DECREF(own[0]);
    if (result == self->declined)
        Py_CLEAR(result);
    if (result && atomic_load_explicit(&looks_owed, memory_order_relaxed) < self->looks)
        atomic_store_explicit(&looks_owed, self->looks, memory_order_relaxed);
    return result;
}

static PyObject *relay_call(Relay *self, PyObject *const *args, size_t flagged, PyObject *keywords)
{
    PyObject *result = try_entry(self, args, PyVectorcall_NARGS(flagged), keywords);
    return result || PyErr_Occurred()
               ? result
               : PyObject_Vectorcall(self->original, args, flagged, keywords);
}

static PyObject *look_again(Relay *self, PyObject *const *args, size_t flagged, PyObject *keywords)
{
    int owed = atomic_load_explicit(&looks_owed, memory_order_relaxed);
    for (int looks = 0;; looks++) {
        PyObject *found = PyObject_Vectorcall(self->original, args, flagged, keywords);
        if (!owed || (found != Py_False && found != Py_None))
            return found;
        if (looks == owed) {
            atomic_compare_exchange_strong(&looks_owed, &owed, 0);
            return found;
        }
        Py_DECREF(found);
    }
}

/* A relay with no entry, for a method that gives False or None if it finds nothing. */
static PyObject *looking_again(PyObject *Py_UNUSED(module), PyObject *probe)
{
    LOCK_BINDING;
    Relay *self = (Relay *)RelayType.tp_alloc(&RelayType, 0);
    if (self) {
        self->vectorcall = (vectorcallfunc)look_again;
        self->original = Py_NewRef(probe);
    }
    return (PyObject *)self;
}

static PyObject *relay_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    LOCK_BINDING;
    Relay parsed = {.vectorcall = (vectorcallfunc)relay_call};
    if (!PyArg_ParseTuple(args, "OOOO!O!O!ni", &parsed.entry, &parsed.original, &parsed.declined,
                          &HandleTableType, &parsed.comms, &HandleTableType, &parsed.ops,
                          &PyTuple_Type, &parsed.spellings, &parsed.op_at, &parsed.looks))
        return NULL;
    if (parsed.op_at < 0)
        return PyErr_BadArgument(), NULL;
    Relay *self = (Relay *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    parsed.ob_base = self->ob_base;
    *self = parsed;
    Py_INCREF(self->entry);
    Py_INCREF(self->original);
    Py_INCREF(self->declined);
    Py_INCREF(self->comms);
    Py_INCREF(self->ops);
    Py_INCREF(self->spellings);
    return (PyObject *)self;
}

static void relay_dealloc(Relay *self)
{
    Py_XDECREF(self->entry);
    Py_DECREF(self->original);
    Py_XDECREF(self->declined);
    Py_XDECREF(self->comms);
    Py_XDECREF(self->ops);
    Py_XDECREF(self->spellings);
    Py_XDECREF(self->attributes);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *relay_get(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(owner))
{
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

/* As a function is: pickled by its name, and never copied. */
static PyObject *relay_reduce(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    return PyObject_GetAttrString(self, "__qualname__");
}

static PyMethodDef relay_methods[] = {{"__reduce__", relay_reduce, METH_NOARGS, NULL}, {0}};

static PyGetSetDef relay_attributes[] = {
    {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, NULL, NULL},
    {0},
};

PyTypeObject RelayType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.Relay",
    .tp_basicsize = sizeof(Relay),
    .tp_flags = Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_vectorcall_offset = offsetof(Relay, vectorcall),
    .tp_dictoffset = offsetof(Relay, attributes),
    .tp_methods = relay_methods,
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = relay_get,
    .tp_getset = relay_attributes,
    .tp_new = relay_new,
    .tp_dealloc = (destructor)relay_dealloc,
};

/* `setattr` for a compiled class, which refuses that. The name must not be a special one. */
static PyObject *set_in_class(PyObject *Py_UNUSED(module), PyObject *args)
{
    LOCK_BINDING;
    PyTypeObject *type;
    PyObject *name, *value;
    if (!PyArg_ParseTuple(args, "O!UO", &PyType_Type, &type, &name, &value))
        return NULL;
    if (!type->tp_dict)
        return PyErr_BadArgument(), NULL;
    PyType_Modified(type);
    return PyDict_SetItem(type->tp_dict, name, value) < 0 ? NULL : Py_NewRef(Py_None);
}

PyMethodDef relay_functions[] = {
    {"set_in_class", set_in_class, METH_VARARGS, NULL},
    {"looking_again", looking_again, METH_O, NULL},
    {0},
};
