/* Programs and plans. */
#include "binding.h"

#define NO_IMPORT_UFUNC
#include <numpy/ufuncobject.h>

static PyObject *program_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    LOCK_BINDING;
    const char *flat;
    Py_ssize_t bytes;
    int first_carrier = 0;
    if (!PyArg_ParseTuple(args, "y#|i", &flat, &bytes, &first_carrier))
        return NULL;
    if (bytes % 8 || (uintptr_t)flat % 8)
        return raise_status(RD_BAD_TABLES);
    Program *self = (Program *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    enum rd_status status = rd_program_load(&self->core, (const int64_t *)flat, (size_t)bytes / 8);
    if (status == RD_OK && first_carrier)
        status = rd_program_bundle(&self->core, first_carrier);
    if (status == RD_OK)
        return (PyObject *)self;
    Py_DECREF(self);
    return raise_status(status);
}

static void program_dealloc(Program *self)
{
    rd_program_free(&self->core);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject ProgramType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.Program",
    .tp_basicsize = sizeof(Program),
    .tp_new = program_new,
    .tp_dealloc = (destructor)program_dealloc,
};

/* NumPy's own loop that takes two arrays of this type to a third. */
static rd_reducer loop_of(PyUFuncObject *ufunc, PyArray_Descr *dtype)
{
    for (int i = 0; ufunc->nin == 2 && ufunc->nout == 1 && i < ufunc->ntypes; i++) {
        const char *types = ufunc->types + 3 * i;
        if (types[0] == dtype->type_num && types[1] == types[0] && types[2] == types[0])
            return (rd_reducer){(rd_loop)ufunc->functions[i], ufunc->data ? ufunc->data[i] : NULL,
                                PyDataType_ELSIZE(dtype)};
    }
    return (rd_reducer){0};
}

static PyObject *plan_use_loop(Plan *self, PyObject *args)
{
    LOCK_BINDING;
    PyObject *ufunc;
    PyArray_Descr *dtype;
    int half_type, half_operator;
    if (!PyArg_ParseTuple(args, "OO!ii", &ufunc, &PyArrayDescr_Type, &dtype, &half_type,
                          &half_operator))
        return NULL;
    if (strcmp(Py_TYPE(ufunc)->tp_name, "numpy.ufunc") != 0 || half_type > RD_BFLOAT16 ||
        half_operator > RD_MULTIPLY || !PyDataType_ELSIZE(dtype) ||
        self->grain % (size_t)PyDataType_ELSIZE(dtype))
        return PyErr_BadArgument(), NULL;
    rd_reducer reducer = {NULL, NULL, 2};
    if (half_type >= 0 && half_operator >= 0)
        reducer.loop = rd_half_loop(half_type, half_operator);
    if (!reducer.loop)
        reducer = loop_of((PyUFuncObject *)ufunc, dtype);
    if (reducer.loop) {
        self->reducer = reducer;
        Py_XSETREF(self->operator, Py_NewRef(ufunc));
    }
    return PyBool_FromLong(reducer.loop != NULL);
}

static PyObject *plan_use_callback(Plan *self, PyObject *callback)
{
    LOCK_BINDING;
    Py_XSETREF(self->operator, Py_NewRef(callback));
    Py_RETURN_NONE;
}

static PyObject *plan_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    LOCK_BINDING;
    PyObject *program;
    unsigned long long hash;
    const char *text;
    Py_ssize_t text_bytes, grain = 1;
    if (!PyArg_ParseTuple(args, "OKy#|n", &program, &hash, &text, &text_bytes, &grain))
        return NULL;
    if ((program != Py_None && !Py_IS_TYPE(program, &ProgramType)) || grain < 1)
        return PyErr_BadArgument(), NULL;
    Plan *self = (Plan *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->program = program == Py_None ? NULL : (Program *)Py_NewRef(program);
    self->signature.hash = hash;
    memcpy(self->signature.text, text, text_bytes < RD_TEXT ? (size_t)text_bytes : RD_TEXT);
    self->grain = (size_t)grain;
    return (PyObject *)self;
}

static int plan_traverse(Plan *self, visitproc visit, void *arg)
{
    Py_VISIT(self->operator);
    return 0;
}

static void plan_dealloc(Plan *self)
{
    PyObject_GC_UnTrack(self);
    if (self->spare)
        rd_op_discard(self->spare);
    Py_XDECREF(self->program);
    Py_XDECREF(self->operator);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef plan_methods[] = {
    {"use_loop", METHOD(plan_use_loop), METH_VARARGS, NULL},
    {"use_callback", METHOD(plan_use_callback), METH_O, NULL},
    {0},
};

PyTypeObject PlanType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.Plan",
    .tp_basicsize = sizeof(Plan),
    .tp_flags = Py_TPFLAGS_HAVE_GC,
    .tp_new = plan_new,
    .tp_traverse = (traverseproc)plan_traverse,
    .tp_dealloc = (destructor)plan_dealloc,
    .tp_methods = plan_methods,
};
