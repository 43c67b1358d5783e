/* Run Python's part of a reduction so that all ranks get the same from it. */
#include "binding.h"

enum { DEEPEST = 4 };

static PyObject *in_plain_float_mode(PyObject *Py_UNUSED(module), PyObject *const *args,
                                     Py_ssize_t count)
{
    UNLOCK_BINDING;
    if (!count)
        return PyErr_BadArgument(), NULL;
    uint64_t mode = rd_plain_float_mode();
    PyObject *result = PyObject_Vectorcall(args[0], args + 1, (size_t)count - 1, NULL);
    rd_restore_float_mode(mode);
    return result;
}

/* Whether every process does the same arithmetic on it. NumPy's products of complex numbers depend
 * on the processor. */
static bool is_plain(PyObject *value, int depth)
{
    if (PyFloat_CheckExact(value) || PyLong_CheckExact(value) || PyBool_Check(value) ||
        PyUnicode_CheckExact(value) || PyBytes_CheckExact(value) || PyComplex_CheckExact(value))
        return true;
    if (PyArray_CheckExact(value))
        return PyArray_ISNUMBER((PyArrayObject *)value) &&
               !PyArray_ISCOMPLEX((PyArrayObject *)value);
    if (!PyList_CheckExact(value) && !PyTuple_CheckExact(value))
        return PyArray_CheckAnyScalarExact(value) &&
               (PyArray_IsScalar(value, Integer) || PyArray_IsScalar(value, Floating) ||
                PyArray_IsScalar(value, Bool));
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(value); i++)
        if (depth == DEEPEST || !is_plain(PySequence_Fast_GET_ITEM(value, i), depth + 1))
            return false;
    return true;
}

/* Passes the values through the steps. Any that are not plain go to `otherwise`, if there is one.
 */
static PyObject *fold_values(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    UNLOCK_BINDING;
    if (count != 3 || !PyTuple_Check(args[0]))
        return PyErr_BadArgument(), NULL;
    PyObject *steps = args[0], *otherwise = args[1];
    if (otherwise != Py_None && !is_plain(args[2], 0))
        return PyObject_CallOneArg(otherwise, args[2]);
    PyObject *result = Py_NewRef(args[2]);
    uint64_t mode = rd_plain_float_mode();
    for (Py_ssize_t i = 0; result && i < PyTuple_GET_SIZE(steps); i++)
        Py_SETREF(result, PyObject_CallOneArg(PyTuple_GET_ITEM(steps, i), result));
    rd_restore_float_mode(mode);
    return result;
}

PyMethodDef fold_functions[] = {
    {"in_plain_float_mode", METHOD(in_plain_float_mode), METH_FASTCALL, NULL},
    {"fold_values", METHOD(fold_values), METH_FASTCALL, NULL},
    {0},
};
