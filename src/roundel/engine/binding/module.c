#define RD_IMPORTS_NUMPY
#include "binding.h"

unsigned forks;
PyTypeObject *call_type;
struct names names;
static PyObject *refusals;

static void count_fork(void) { forks++; }

PyObject *refusal(int status, size_t first, size_t second)
{
    return PyObject_CallFunction(refusals, "inn", status, (Py_ssize_t)first, (Py_ssize_t)second);
}

PyObject *raise_object(PyObject *error)
{
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

PyObject *raise_status(int status)
{
    return status == RD_NO_MEMORY ? PyErr_NoMemory() : raise_object(refusal(status, 0, 0));
}

PyObject *take_exception(void)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback)
        PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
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
    LOCK_BINDING;
    Py_XSETREF(refusals, Py_NewRef(function));
    Py_RETURN_NONE;
}

static PyObject *use_call_type(PyObject *Py_UNUSED(module), PyObject *type)
{
    LOCK_BINDING;
    if (!PyType_Check(type) || !PyType_IsSubtype((PyTypeObject *)type, &PyTuple_Type))
        return PyErr_BadArgument(), NULL;
    call_type = (PyTypeObject *)Py_NewRef(type);
    Py_RETURN_NONE;
}

static PyObject *choose_kernels(PyObject *Py_UNUSED(module), PyObject *args)
{
    LOCK_BINDING;
    int portable;
    if (!PyArg_ParseTuple(args, "p", &portable))
        return NULL;
    return PyUnicode_FromString(rd_choose_kernels(portable));
}

static PyObject *set_cache_bytes(PyObject *Py_UNUSED(module), PyObject *args)
{
    LOCK_BINDING;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(args, "n", &bytes))
        return NULL;
    atomic_store(&rd_cache_bytes, (size_t)bytes);
    Py_RETURN_NONE;
}

static PyObject *let_output_be_read(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    rd_let_output_be_read();
    Py_RETURN_NONE;
}

static PyObject *flush_output(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    bool unread;
    Py_BEGIN_ALLOW_THREADS
    unread = rd_flush_output();
    Py_END_ALLOW_THREADS
    return PyBool_FromLong(unread);
}

static PyObject *allow_readers(PyObject *Py_UNUSED(module), PyObject *args)
{
    LOCK_BINDING;
    int ancestor;
    if (!PyArg_ParseTuple(args, "i", &ancestor))
        return NULL;
    rd_allow_readers(ancestor);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"word_refusals", word_refusals, METH_O, NULL},
    {"use_call_type", use_call_type, METH_O, NULL},
    {"set_cache_bytes", set_cache_bytes, METH_VARARGS, NULL},
    {"choose_kernels", choose_kernels, METH_VARARGS, NULL},
    {"let_output_be_read", let_output_be_read, METH_NOARGS, NULL},
    {"flush_output", flush_output, METH_NOARGS, NULL},
    {"allow_readers", allow_readers, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "roundel.engine._native",
                                 .m_size = -1, .m_methods = functions};

static bool fill_module(PyObject *module)
{
    PyTypeObject *types[] = {
        &EngineType,  &ContextType,    &ProgramType,       &PlanType,
        &LayoutType,  &BufferType,     &ExporterType,      &RecipeType,
        &CallerType,  &EntryType,      &RouteType,         &GlooRouteType,
        &RequestType, &RepeatableType, &RequestHandleType, &PersistentHandleType,
        &TypeMapType, &TypeRecordType, &TypeHandleType,    &HandleTableType,
        &RelayType};
    RequestHandleType.tp_new = TypeHandleType.tp_new = PyBaseObject_Type.tp_new;
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (PyModule_AddType(module, types[i]) < 0)
            return false;
#define INTERN(name) &&(names.name = PyUnicode_InternFromString(#name))
    return start_threads(module) && start_allocators() &&
           !PyModule_AddFunctions(module, allocator_functions) &&
           !PyModule_AddFunctions(module, raw_memory_functions) &&
           !PyModule_AddFunctions(module, fold_functions) &&
           !PyModule_AddFunctions(module, request_functions) &&
           !PyModule_AddFunctions(module, mpi4py_functions) &&
           !PyModule_AddFunctions(module, typemap_functions) &&
           !PyModule_AddFunctions(module, datatype_functions) &&
           !PyModule_AddFunctions(module, form_functions) &&
           !PyModule_AddFunctions(module, relay_functions) &&
           !PyModule_AddFunctions(module, route_functions) &&
           !PyModule_AddFunctions(module, caller_functions) EACH_NAME(INTERN);
}

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyArray_ImportNumPyAPI() < 0 ? NULL : PyModule_Create(&definition);
    if (module && !fill_module(module))
        Py_CLEAR(module);
    pthread_atfork(NULL, NULL, count_fork);
    return module;
}
