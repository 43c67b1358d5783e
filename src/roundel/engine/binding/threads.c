/* The binding's lock, and a safe look at another thread's variables. */
#include "binding.h"

#if WITHOUT_GIL
PyMutex *binding_lock = &(PyMutex){0};

/* The old one may have been handed to a thread that the child doesn't have. */
static void renew_lock(void)
{
    PyMutex *fresh = calloc(1, sizeof *fresh);
    if (fresh)
        binding_lock = fresh;
}
#endif

void let_others_run(void)
{
    Py_BEGIN_ALLOW_THREADS
    usleep(50);
    Py_END_ALLOW_THREADS
}

/* `frame.f_locals.get(name, default)`. A thread can't leave a frame while another holds its lock.
 */
static PyObject *local_of(PyObject *Py_UNUSED(module), PyObject *args)
{
    LOCK_BINDING;
    PyObject *frame, *name, *missing;
    if (!PyArg_ParseTuple(args, "O!UO", &PyFrame_Type, &frame, &name, &missing))
        return NULL;
    PyObject *locals = PyFrame_GetLocals((PyFrameObject *)frame);
    if (!locals)
        return NULL;
    PyObject *value;
    Py_BEGIN_CRITICAL_SECTION(frame);
    value = PyObject_CallMethod(locals, "get", "OO", name, missing);
    Py_END_CRITICAL_SECTION();
    Py_DECREF(locals);
    return value;
}

static PyMethodDef functions[] = {{"local_of", local_of, METH_VARARGS, NULL}, {0}};

bool start_threads(PyObject *module)
{
#if WITHOUT_GIL
    pthread_atfork(NULL, NULL, renew_lock);
    if (PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED) < 0)
        return false;
#endif
    return !PyModule_AddFunctions(module, functions);
}
