/* Turn Python values into blocks, and back. runtime/serialization.py has the format, and deals
 * with frames and long pickles. */
#include "buffer.h"

/* pickle's `buffer_callback`, which returns whether a buffer stays in the pickle. */
static PyObject *keep_inside(PyObject *large, PyObject *found)
{
    LOCK_BINDING;
    const Py_buffer *view = PyPickleBuffer_GetBuffer(found);
    if (!view || (view->len >= LARGE_VALUE && PyList_Append(large, found) < 0))
        return NULL;
    return PyBool_FromLong(view->len < LARGE_VALUE);
}

static PyObject *dump_out_of_band(PyObject *codec, PyObject *dumps, PyObject *value,
                                  PyObject *protocol)
{
    static PyMethodDef definition = {"keep_inside", keep_inside, METH_O, NULL};
    static PyObject *keywords;
    if (!keywords &&
        !(keywords = Py_BuildValue("(N)", PyUnicode_InternFromString("buffer_callback"))))
        return NULL;
    PyObject *large = PyList_New(0), *callback = large ? PyCFunction_New(&definition, large) : NULL;
    PyObject *data =
        callback
            ? PyObject_Vectorcall(dumps, (PyObject *[]){value, protocol, callback}, 2, keywords)
            : NULL;
    if (!data && callback && PyErr_ExceptionMatches(PyExc_Exception))
        data = PyObject_CallMethod(codec, "dump_again", "ON", value, take_exception());
    else if (data && PyList_GET_SIZE(large))
        Py_SETREF(data, PyObject_CallMethod(codec, "frame", "OO", data, large));
    Py_XDECREF(callback);
    Py_XDECREF(large);
    return data;
}

/* Bytes, or a Buffer. The codec's attributes are read each time, since a program may set them. */
static PyObject *dump(PyObject *codec, PyObject *value)
{
    PyObject *dumps = PyObject_GetAttr(codec, names.dumps), *data = NULL;
    PyObject *protocol = dumps ? PyObject_GetAttr(codec, names.protocol) : NULL;
    PyObject *out_of_band = protocol ? PyObject_GetAttr(codec, names.out_of_band) : NULL;
    if (out_of_band == Py_True) {
        data = is_bare_array(value) ? dump_bare_array(value)
                                    : dump_out_of_band(codec, dumps, value, protocol);
    } else if (out_of_band) {
        data = PyObject_Vectorcall(dumps, (PyObject *[]){value, protocol},
                                   1 + (protocol != Py_None), NULL);
        if (data && !PyBytes_CheckExact(data))
            Py_SETREF(data, PyBytes_FromObject(data));
    }
    Py_XDECREF(dumps);
    Py_XDECREF(protocol);
    Py_XDECREF(out_of_band);
    return data;
}

static PyObject *dump_each(PyObject *codec, PyObject *sequence)
{
    PyObject *values = PySequence_Tuple(sequence); /* pickling may change a list */
    PyObject *all = values ? PyTuple_New(PyTuple_GET_SIZE(values)) : NULL;
    for (Py_ssize_t i = 0; all && i < PyTuple_GET_SIZE(all); i++) {
        PyObject *data = dump(codec, PyTuple_GET_ITEM(values, i));
        if (data)
            PyTuple_SET_ITEM(all, i, data);
        else
            Py_CLEAR(all);
    }
    Py_XDECREF(values);
    return all;
}

bool read_values(PyObject *codec, PyObject *object, const side_rule *rule, buffer *into)
{
    bool many = rule->cutting == UNEVEN;
    if (many && !(is_sequence(object) && PySequence_Fast_GET_SIZE(object) == rule->cuts))
        return true;
    PyObject *data = many ? dump_each(codec, object) : dump(codec, object);
    if (data)
        read_array(data, into, NULL);
    Py_XDECREF(data);
    return data;
}

PyObject *room_for_value(size_t bytes, rd_piece *piece)
{
    PyObject *room =
        bytes < LARGE_VALUE ? PyBytes_FromStringAndSize(NULL, (Py_ssize_t)bytes) : new_bytes(bytes);
    if (room)
        *piece = rd_contiguous(bytes < LARGE_VALUE ? PyBytes_AS_STRING(room)
                                                   : PyArray_DATA((PyArrayObject *)room),
                               bytes);
    return room;
}

/* A program's own codec may make any bytes at all. */
static bool is_ours(PyObject *codec)
{
    PyObject *out_of_band = PyObject_GetAttr(codec, names.out_of_band);
    Py_XDECREF(out_of_band);
    return out_of_band == Py_True;
}

/* `data` is bytes or an array of them. */
static PyObject *load_packed(PyObject *codec, PyObject *data)
{
    bool is_bytes = PyBytes_CheckExact(data);
    char *message = is_bytes ? PyBytes_AS_STRING(data) : PyArray_DATA((PyArrayObject *)data);
    Py_ssize_t bytes = is_bytes ? PyBytes_GET_SIZE(data) : PyArray_NBYTES((PyArrayObject *)data);
    if (!bytes)
        Py_RETURN_NONE;
    if (holds_bare_array(message, (size_t)bytes) && is_ours(codec))
        return load_bare_array(data, message, (size_t)bytes);
    if (!is_bytes)
        return PyObject_CallMethod(codec, "load", "O", data);
    PyObject *loads = PyObject_GetAttr(codec, names.loads);
    PyObject *value = loads ? PyObject_CallOneArg(loads, data) : NULL;
    Py_XDECREF(loads);
    return value;
}

PyObject *load_value(PyObject *codec, PyObject *data)
{
    if (!Py_IS_TYPE(data, &BufferType))
        return load_packed(codec, data);
    PyObject *value = PyObject_CallMethod(data, "packed", NULL);
    if (value)
        Py_SETREF(value, load_packed(codec, value));
    return value;
}

static void free_capsule(PyObject *capsule) { free(PyCapsule_GetPointer(capsule, NULL)); }

static PyObject *take_memory(char **message, size_t bytes)
{
    PyObject *owner = PyCapsule_New(*message, NULL, free_capsule);
    if (!owner)
        return NULL;
    PyObject *array =
        PyArray_SimpleNewFromData(1, &(npy_intp){(npy_intp)bytes}, NPY_UINT8, *message);
    *message = NULL;
    if (!array)
        Py_DECREF(owner);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, owner) < 0)
        Py_CLEAR(array);
    return array;
}

PyObject *load_message(PyObject *codec, char **message, size_t bytes)
{
    if (!*message)
        Py_RETURN_NONE;
    PyObject *data = codec && bytes < LARGE_VALUE
                         ? PyBytes_FromStringAndSize(*message, (Py_ssize_t)bytes)
                         : take_memory(message, bytes);
    free(*message);
    *message = NULL;
    if (data && codec)
        Py_SETREF(data, load_value(codec, data));
    return data;
}
