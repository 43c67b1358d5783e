/* Read PyTorch's tensors, and its lists of them. */
#include "buffer.h"
#include "dlpack.h"

static bool borrow(PyObject *object, dlpack_tensor *into)
{
    PyObject *capsule =
        PyObject_GetAttr((PyObject *)Py_TYPE(object), names.__dlpack_c_exchange_api__);
    const dlpack_exchange *api = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : 0;
    Py_XDECREF(capsule);
    if (!api || api->major != 1 || !api->borrow || api->borrow(object, into))
        return PyErr_Clear(), false;
    return into->device_type == DLPACK_CPU && into->axes < RD_MAX_AXES && !(into->bits % 8);
}

static uintptr_t type_of_items(const dlpack_tensor *tensor)
{
    return (uintptr_t)tensor->lanes << 16 | (uintptr_t)tensor->bits << 8 | tensor->code;
}

/* What a method returns, as a number; -1 if it fails. */
static Py_ssize_t ask(PyObject *object, PyObject *method)
{
    PyObject *answer = PyObject_CallMethodNoArgs(object, method);
    Py_ssize_t number = answer ? PyLong_AsSsize_t(answer) : -1;
    Py_XDECREF(answer);
    if (number < 0)
        PyErr_Clear();
    return number;
}

/* A storage can be freed or shortened under its tensor. A view of a freed one has its offset for an
 * address. */
static bool has_memory(PyObject *object, const dlpack_tensor *tensor, const buffer *self)
{
    Py_ssize_t offset = ask(object, names.storage_offset);
    PyObject *storage = PyObject_CallMethodNoArgs(object, names.untyped_storage);
    Py_ssize_t held = storage ? ask(storage, names.nbytes) : (PyErr_Clear(), -1);
    Py_XDECREF(storage);
    size_t span = tensor->strides ? 1 : self->length * self->unit / self->item;
    for (int axis = 0; tensor->strides && axis < tensor->axes; axis++)
        span += (size_t)((tensor->shape[axis] - 1) * tensor->strides[axis]);
    return offset >= 0 && held >= 0 && (uintptr_t)self->address > (size_t)offset * self->item &&
           (size_t)held >= ((size_t)offset + span) * self->item;
}

static void read_tensor(PyObject *object, const dlpack_tensor *tensor, buffer *into)
{
    int64_t strides[RD_MAX_AXES];
    into->owner = Py_NewRef(object);
    into->address = (char *)((uintptr_t)tensor->data + tensor->byte_offset);
    into->item = (size_t)tensor->bits / 8 * tensor->lanes;
    into->writable = true;
    for (int axis = 0; tensor->strides && axis < tensor->axes; axis++)
        strides[axis] = tensor->strides[axis] * (int64_t)into->item;
    read_axes(into, tensor->axes, tensor->shape, tensor->strides ? strides : NULL);
    bool lazy =
        ask(object, names.is_neg) || (tensor->code == DLPACK_COMPLEX && ask(object, names.is_conj));
    if (lazy || (into->length && into->unit && !has_memory(object, tensor, into)))
        into->kind = UNREADABLE;
}

/* A tensor of a list, which must be of the same kind as the list's first. */
void read_tensor_like(PyObject *object, PyObject *first, buffer *into)
{
    dlpack_tensor tensor, model;
    *into = (buffer){.dialect = TENSORS};
    if (Py_IS_TYPE(object, Py_TYPE(first)) && borrow(object, &tensor) &&
        (object == first ||
         (borrow(first, &model) && type_of_items(&tensor) == type_of_items(&model))))
        read_tensor(object, &tensor, into);
}

void read_tensors(PyObject *object, buffer *into, call_key *key)
{
    *into = (buffer){.dialect = TENSORS};
    PyObject *list = NULL;
    uintptr_t depth = 0;
    for (; depth < 2 && is_sequence(object) && PySequence_Fast_GET_SIZE(object); depth++) {
        if (list && PySequence_Fast_GET_SIZE(list) != 1)
            break;
        list = object;
        object = PySequence_Fast_GET_ITEM(list, 0);
    }
    key_word(key, depth);
    key_object(key, Py_TYPE(object));
    dlpack_tensor tensor;
    if (object == Py_None || is_sequence(object) || !borrow(object, &tensor))
        return;
    key_word(key, type_of_items(&tensor));
    bool alone = !list || PySequence_Fast_GET_SIZE(list) == 1;
    key_word(key, alone);
    if (alone) {
        read_tensor(object, &tensor, into);
    } else if ((into->owner = PySequence_Tuple(list))) {
        into->kind = SEPARATE;
        into->writable = true;
    } else {
        PyErr_Clear();
    }
}
