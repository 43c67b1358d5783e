/* Read a DLPack capsule without consuming it, so that the capsule stays the memory's owner.
 *
 * NumPy's reader won't do: it knows fewer types, and takes older capsules to be read-only. */
#include "dlpack.h"

static PyObject *tuple_of(const int64_t *numbers, int32_t count)
{
    if (!numbers)
        Py_RETURN_NONE;
    PyObject *tuple = PyTuple_New(count);
    for (int32_t i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(numbers[i]);
        if (number)
            PyTuple_SET_ITEM(tuple, i, number);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *read_dlpack(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    LOCK_BINDING;
    const dlpack_tensor *found = NULL;
    bool readonly = false;
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        found = PyCapsule_GetPointer(capsule, "dltensor");
    } else if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        const dlpack_versioned_tensor *outer = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        found = outer->major == 1 ? &outer->tensor : NULL;
        readonly = found && outer->flags & DLPACK_READ_ONLY;
    }
    if (!found || found->axes < 0 || (found->axes && !found->shape))
        Py_RETURN_NONE;
    return Py_BuildValue(
        "KN(iii)NN", (unsigned long long)((uintptr_t)found->data + found->byte_offset),
        PyBool_FromLong(readonly), found->code, found->bits, found->lanes,
        tuple_of(found->shape, found->axes), tuple_of(found->strides, found->axes));
}
