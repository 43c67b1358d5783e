/* The mpi4py stand-in's datatypes, as far as making, committing and freeing one goes.
 *
 * compat/mpi4py/datatypes/ builds on these types: TypeImpl on the record, with `_refuse_use`, and
 * Datatype on the handle, with `_free`. */
#include "binding.h"

#include <structmember.h>

typedef struct {
    PyObject_HEAD
    PyObject *typemap, *combiner, *old, *arguments, *attributes;
    PyObject *layout; /* the type map's, once it was asked for */
    bool committed, predefined, numbered;
} TypeRecord;

typedef struct {
    PyObject_HEAD
    PyObject *impl; /* a record, or the class's `_null` */
} TypeHandle;

static PyTypeObject *record_class, *handle_class;

/* ---- Records */

bool is_predefined_type(PyObject *impl)
{
    return PyObject_TypeCheck(impl, &TypeRecordType) && ((TypeRecord *)impl)->predefined;
}

static PyObject *record_layout(TypeRecord *self, void *Py_UNUSED(closure))
{
    LOCK_BINDING;
    if (!self->committed || !self->typemap)
        return PyObject_CallMethod((PyObject *)self, "_refuse_use", NULL);
    if (!self->layout)
        self->layout = PyObject_GetAttr(self->typemap, names.layout);
    return Py_XNewRef(self->layout);
}

static int record_traverse(TypeRecord *self, visitproc visit, void *arg)
{
    Py_VISIT(self->old);
    Py_VISIT(self->arguments);
    Py_VISIT(self->attributes);
    return 0;
}

static void record_dealloc(TypeRecord *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->typemap);
    Py_XDECREF(self->combiner);
    Py_XDECREF(self->old);
    Py_XDECREF(self->arguments);
    Py_XDECREF(self->attributes);
    Py_XDECREF(self->layout);
    Py_TYPE(self)->tp_free(self);
}

static PyMemberDef record_members[] = {
    {"typemap", T_OBJECT_EX, offsetof(TypeRecord, typemap), 0, NULL},
    {"combiner", T_OBJECT_EX, offsetof(TypeRecord, combiner), 0, NULL},
    {"old", T_OBJECT, offsetof(TypeRecord, old), READONLY, NULL},
    {"arguments", T_OBJECT_EX, offsetof(TypeRecord, arguments), 0, NULL},
    {"attributes", T_OBJECT_EX, offsetof(TypeRecord, attributes), 0, NULL},
    {"committed", T_BOOL, offsetof(TypeRecord, committed), 0, NULL},
    {"predefined", T_BOOL, offsetof(TypeRecord, predefined), 0, NULL},
    {"numbered", T_BOOL, offsetof(TypeRecord, numbered), 0, NULL},
    {0},
};

static PyGetSetDef record_properties[] = {
    {"layout", (getter)record_layout, NULL, NULL, NULL},
    {0},
};

PyTypeObject TypeRecordType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.TypeRecord",
    .tp_basicsize = sizeof(TypeRecord),
    .tp_flags = Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_traverse = (traverseproc)record_traverse,
    .tp_dealloc = (destructor)record_dealloc,
    .tp_members = record_members,
    .tp_getset = record_properties,
};

/* ---- Handles */

static TypeRecord *record_of(const TypeHandle *self)
{
    return self->impl && Py_IS_TYPE(self->impl, record_class) ? (TypeRecord *)self->impl : NULL;
}

static PyObject *handle_commit(TypeHandle *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    TypeRecord *record = record_of(self);
    if (!record) /* the null impl raises */
        return PyObject_GetAttr(self->impl ? self->impl : Py_None, names.layout);
    record->committed = true;
    return Py_NewRef(self);
}

static PyObject *handle_free(TypeHandle *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    const TypeRecord *record = record_of(self);
    if (!record || record->predefined || record->numbered || !record->attributes ||
        PyDict_Size(record->attributes))
        return PyObject_CallMethod((PyObject *)self, "_free", NULL);
    PyObject *null = PyObject_GetAttr((PyObject *)Py_TYPE(self), names._null);
    if (!null)
        return NULL;
    Py_SETREF(self->impl, null);
    Py_RETURN_NONE;
}

static int handle_traverse(TypeHandle *self, visitproc visit, void *arg)
{
    Py_VISIT(self->impl);
    return 0;
}

static void handle_dealloc(TypeHandle *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->impl);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef handle_methods[] = {
    {"Commit", METHOD(handle_commit), METH_NOARGS, "Commit($self)\n--\n\n"},
    {"Free", METHOD(handle_free), METH_NOARGS, "Free($self)\n--\n\n"},
    {0},
};

static PyMemberDef handle_members[] = {
    {"_impl", T_OBJECT_EX, offsetof(TypeHandle, impl), 0, NULL},
    {0},
};

PyTypeObject TypeHandleType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.TypeHandle",
    .tp_basicsize = sizeof(TypeHandle),
    .tp_flags = Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = (traverseproc)handle_traverse,
    .tp_dealloc = (destructor)handle_dealloc,
    .tp_methods = handle_methods,
    .tp_members = handle_members,
};

/* ---- Making both */

static PyObject *derive(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    LOCK_BINDING;
    if (count != 5 || !record_class)
        return PyErr_BadArgument(), NULL;
    TypeRecord *record = (TypeRecord *)record_class->tp_alloc(record_class, 0);
    if (!record)
        return NULL;
    record->typemap = Py_NewRef(args[1]);
    record->combiner = Py_NewRef(args[2]);
    record->old = Py_NewRef(args[3]);
    record->arguments = Py_NewRef(args[4]);
    PyObject *made = NULL;
    if ((record->attributes = PyDict_New())) {
        if (args[0] != (PyObject *)handle_class) /* a program's subclass may have a `__new__` */
            made = PyObject_CallMethod(args[0], "_of", "O", record);
        else if ((made = handle_class->tp_alloc(handle_class, 0)))
            ((TypeHandle *)made)->impl = Py_NewRef(record);
    }
    Py_DECREF(record);
    return made;
}

static PyObject *use_datatype_classes(PyObject *Py_UNUSED(module), PyObject *args)
{
    LOCK_BINDING;
    PyTypeObject *record, *handle;
    if (!PyArg_ParseTuple(args, "O!O!", &PyType_Type, &record, &PyType_Type, &handle))
        return NULL;
    if (!PyType_IsSubtype(record, &TypeRecordType) || !PyType_IsSubtype(handle, &TypeHandleType))
        return PyErr_BadArgument(), NULL;
    record_class = (PyTypeObject *)Py_NewRef(record);
    handle_class = (PyTypeObject *)Py_NewRef(handle);
    Py_RETURN_NONE;
}

PyMethodDef datatype_functions[] = {
    {"derive", METHOD(derive), METH_FASTCALL, NULL},
    {"use_datatype_classes", use_datatype_classes, METH_VARARGS, NULL},
    {0},
};
