#define RD_IMPORTS_NUMPY
#include "binding.h"

unsigned forks;
PyTypeObject *request_types[MODES], *call_type;
static PyObject *refusals;

static void count_fork(void) { forks++; }

PyObject *raise_status(enum rd_status status)
{
    if (status == RD_NO_MEMORY)
        return PyErr_NoMemory();
    PyObject *error = PyObject_CallFunction(refusals, "i", (int)status);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

PyObject *fault_to_tuple(const rd_fault *fault)
{
    return Py_BuildValue("i(ii)K(KK)(KK)(y#y#)", fault->code, fault->ranks[0], fault->ranks[1],
                         (unsigned long long)fault->number, (unsigned long long)fault->extents[0],
                         (unsigned long long)fault->extents[1],
                         (unsigned long long)fault->lengths[0],
                         (unsigned long long)fault->lengths[1], fault->texts[0],
                         (Py_ssize_t)RD_TEXT, fault->texts[1], (Py_ssize_t)RD_TEXT);
}

static PyObject *word_refusals(PyObject *Py_UNUSED(module), PyObject *function)
{
    Py_XSETREF(refusals, Py_NewRef(function));
    Py_RETURN_NONE;
}

static PyObject *use_types(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyTypeObject *call, *request, *persistent;
    if (!PyArg_ParseTuple(args, "O!O!O!", &PyType_Type, &call, &PyType_Type, &request, &PyType_Type,
                          &persistent))
        return NULL;
    if (!PyType_IsSubtype(call, &PyTuple_Type) || !PyType_IsSubtype(request, &RequestType) ||
        !PyType_IsSubtype(persistent, &RepeatableType))
        return PyErr_BadArgument(), NULL;
    call_type = (PyTypeObject *)Py_NewRef(call);
    request_types[NONBLOCKING] = (PyTypeObject *)Py_NewRef(request);
    request_types[PERSISTENT] = (PyTypeObject *)Py_NewRef(persistent);
    Py_RETURN_NONE;
}

static PyObject *choose_kernels(PyObject *Py_UNUSED(module), PyObject *args)
{
    int portable;
    if (!PyArg_ParseTuple(args, "p", &portable))
        return NULL;
    return PyUnicode_FromString(rd_choose_kernels(portable));
}

static PyObject *set_cache_bytes(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(args, "n", &bytes))
        return NULL;
    atomic_store(&rd_cache_bytes, (size_t)bytes);
    Py_RETURN_NONE;
}

static PyObject *let_output_be_read(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    rd_let_output_be_read();
    Py_RETURN_NONE;
}

static PyObject *allow_readers(PyObject *Py_UNUSED(module), PyObject *args)
{
    int ancestor;
    if (!PyArg_ParseTuple(args, "i", &ancestor))
        return NULL;
    rd_allow_readers(ancestor);
    Py_RETURN_NONE;
}

static PyObject *address_of(PyObject *Py_UNUSED(module), PyObject *array)
{
    if (!PyArray_Check(array))
        return PyErr_BadArgument(), NULL;
    return PyLong_FromVoidPtr(PyArray_DATA((PyArrayObject *)array));
}

static PyMethodDef functions[] = {
    {"word_refusals", word_refusals, METH_O, NULL},
    {"use_types", use_types, METH_VARARGS, NULL},
    {"set_cache_bytes", set_cache_bytes, METH_VARARGS, NULL},
    {"choose_kernels", choose_kernels, METH_VARARGS, NULL},
    {"let_output_be_read", let_output_be_read, METH_NOARGS, NULL},
    {"allow_readers", allow_readers, METH_VARARGS, NULL},
    {"address_of", address_of, METH_O, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "roundel.engine._native",
                                 .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void)
{
    if (PyArray_ImportNumPyAPI() < 0)
        return NULL;
    PyObject *module = PyModule_Create(&definition);
    PyTypeObject *types[] = {&EngineType,     &ContextType, &ProgramType, &PlanType, &RequestType,
                             &RepeatableType, &CallerType,  &EntryType,   &RouteType};
    for (size_t i = 0; module && i < sizeof types / sizeof *types; i++)
        if (PyModule_AddType(module, types[i]) < 0)
            Py_CLEAR(module);
    request_types[BLOCKING] = request_types[NONBLOCKING] = &RequestType;
    request_types[PERSISTENT] = &RepeatableType;
    pthread_atfork(NULL, NULL, count_fork);
    return module;
}
