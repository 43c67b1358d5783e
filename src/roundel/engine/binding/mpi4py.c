/* The face that the mpi4py stand-in gives a request: a handle, which a wait makes null.
 *
 * compat/mpi4py/messages/requests.py builds on this type. It has the rarer calls, and `_finish`,
 * `_finish_each` and `_start` for requests that carry something `extra`, or that fail. */
#include "request.h"

#include <structmember.h>

typedef struct {
    PyObject_HEAD
    PyObject *impl; /* a request, or the class's `_null` */
} RequestHandle;

/* As in compat/mpi4py/messages/status.py. */
enum { WORD_SOURCE, WORD_TAG, WORD_ERROR, WORD_CANCELLED, WORD_LOW, WORD_HIGH, WORDS };

/* With no request it clears the status. */
bool fill_status(PyObject *status, const Request *request)
{
    Py_buffer view;
    PyObject *array = PyObject_GetAttr(status, names._words);
    bool fine = array && !PyObject_GetBuffer(array, &view, PyBUF_WRITABLE);
    Py_XDECREF(array);
    if (!fine)
        return false;
    int32_t *words = view.buf;
    if ((fine = view.len == WORDS * sizeof *words)) {
        bool received = request && !request->cancelled;
        size_t bytes = received ? request->received : 0;
        words[WORD_SOURCE] = received ? request->source : NO_SOURCE;
        words[WORD_TAG] = received ? request->tag : RD_ANY;
        words[WORD_ERROR] = request ? words[WORD_ERROR] : 0;
        words[WORD_CANCELLED] = request && request->cancelled;
        words[WORD_LOW] = (int32_t)(bytes & INT32_MAX);
        words[WORD_HIGH] = (int32_t)(bytes >> 31);
    }
    PyBuffer_Release(&view);
    return fine || PyErr_BadArgument();
}

PyObject *handle_on(PyTypeObject *type, PyObject *request)
{
    RequestHandle *self = (RequestHandle *)type->tp_alloc(type, 0);
    if (self)
        self->impl = request;
    else
        Py_DECREF(request);
    return (PyObject *)self;
}

static Request *request_of(const RequestHandle *self)
{
    return self->impl && PyObject_TypeCheck(self->impl, &RequestType) ? (Request *)self->impl
                                                                      : NULL;
}

static Request *outstanding(const RequestHandle *self)
{
    Request *request = request_of(self);
    return request && request->outstanding ? request : NULL;
}

/* Waits, and leaves the handle null or inactive, even if the request has failed. */
static PyObject *collect(RequestHandle *self, PyObject *status)
{
    Request *request = outstanding(self);
    if (!request)
        return status == Py_None || fill_status(status, NULL) ? Py_NewRef(Py_None) : NULL;
    PyObject *null = PyObject_GetAttr((PyObject *)Py_TYPE(self), names._null);
    if (!null)
        return NULL;
    Py_INCREF(request);
    PyObject *result = await_one(request) ? outcome_of(request) : NULL;
    if (result && status != Py_None && !fill_status(status, request))
        Py_CLEAR(result);
    request->outstanding = false;
    if (request->recipe->mode == PERSISTENT)
        Py_DECREF(null);
    else
        Py_SETREF(self->impl, null);
    request_recycle(request);
    return result;
}

static PyObject *finish(RequestHandle *self, PyObject *status)
{
    const Request *request = request_of(self);
    return request && request->extra ? PyObject_CallMethod((PyObject *)self, "_finish", "O", status)
                                     : collect(self, status);
}

static bool parse(PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                  const char *const *known, Py_ssize_t known_count, PyObject **into)
{
    for (Py_ssize_t i = 0; i < count && i < known_count; i++)
        into[i] = args[i];
    bool fine = count <= known_count;
    for (Py_ssize_t i = 0; fine && keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        Py_ssize_t at = count;
        while (at < known_count &&
               PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, i), known[at]))
            at++;
        if ((fine = at < known_count))
            into[at] = args[count + i];
    }
    if (fine && into[0])
        return true;
    PyErr_Format(PyExc_TypeError, "expected the arguments (%s%s%s=None)",
                 known_count > 1 ? known[0] : "", known_count > 1 ? ", " : "",
                 known[known_count - 1]);
    return false;
}

static PyObject *wait_for_object(RequestHandle *self, PyObject *const *args, Py_ssize_t count,
                                 PyObject *keywords)
{
    LOCK_BINDING;
    PyObject *status = Py_None;
    return parse(args, count, keywords, (const char *[]){"status"}, 1, &status)
               ? finish(self, status)
               : NULL;
}

static PyObject *as_true(PyObject *result)
{
    Py_XDECREF(result);
    return result ? Py_NewRef(Py_True) : NULL;
}

static PyObject *wait_for_buffer(RequestHandle *self, PyObject *const *args, Py_ssize_t count,
                                 PyObject *keywords)
{
    LOCK_BINDING;
    return as_true(wait_for_object(self, args, count, keywords));
}

/* Whether all of them have now ended well, and need nothing of Python. */
static bool await_all(PyObject *handles)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(handles); i++)
        if (!PyObject_TypeCheck(PyTuple_GET_ITEM(handles, i), &RequestHandleType))
            return false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(handles); i++) {
        Request *request = (Request *)Py_XNewRef(outstanding((void *)PyTuple_GET_ITEM(handles, i)));
        if (!request)
            continue;
        bool plain = !request->extra && await_one(request);
        if (plain)
            conclude(request);
        plain &= !request->error;
        Py_DECREF(request);
        if (!plain)
            return false;
    }
    return true;
}

static PyObject *collect_each(PyObject *handles)
{
    PyObject *results = PyList_New(PyTuple_GET_SIZE(handles));
    for (Py_ssize_t i = 0; results && i < PyTuple_GET_SIZE(handles); i++) {
        PyObject *result = collect((RequestHandle *)PyTuple_GET_ITEM(handles, i), Py_None);
        if (result)
            PyList_SET_ITEM(results, i, result);
        else
            Py_CLEAR(results);
    }
    return results;
}

static PyObject *wait_for_objects(PyObject *type, PyObject *const *args, Py_ssize_t count,
                                  PyObject *keywords)
{
    LOCK_BINDING;
    PyObject *given[] = {NULL, Py_None}, *handles, *results = NULL;
    if (!parse(args, count, keywords, (const char *[]){"requests", "statuses"}, 2, given) ||
        !(handles = PySequence_Tuple(given[0])))
        return NULL;
    if (given[1] == Py_None && await_all(handles))
        results = collect_each(handles);
    else if (!PyErr_Occurred())
        results = PyObject_CallMethod(type, "_finish_each", "OO", handles, given[1]);
    if (!results) {
        PyObject *error = take_exception();
        Py_XDECREF(PyObject_CallMethod(type, "_let_go", "(O)", handles));
        PyErr_Clear();
        raise_object(error);
    }
    Py_DECREF(handles);
    return results;
}

static PyObject *wait_for_buffers(PyObject *type, PyObject *const *args, Py_ssize_t count,
                                  PyObject *keywords)
{
    LOCK_BINDING;
    return as_true(wait_for_objects(type, args, count, keywords));
}

static PyObject *handle_start(RequestHandle *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    Request *request = request_of(self);
    if (!request || request->outstanding || request->extra || request->recipe->mode != PERSISTENT)
        return PyObject_CallMethod((PyObject *)self, "_start", NULL);
    PyObject *started = repeatable_start(request, NULL);
    Py_XDECREF(started);
    return started ? Py_NewRef(Py_None) : NULL;
}

/* ---- For the Python that builds on this */

static bool is_handle(PyObject *const *args, Py_ssize_t count, Py_ssize_t wanted)
{
    return (count == wanted && PyObject_TypeCheck(args[0], &RequestHandleType)) ||
           PyErr_BadArgument();
}

static PyObject *is_outstanding(PyObject *Py_UNUSED(module), PyObject *handle)
{
    LOCK_BINDING;
    return is_handle(&handle, 1, 1) ? PyBool_FromLong(!!outstanding((RequestHandle *)handle))
                                    : NULL;
}

static PyObject *collect_handle(PyObject *Py_UNUSED(module), PyObject *const *args,
                                Py_ssize_t count)
{
    LOCK_BINDING;
    return is_handle(args, count, 2) ? collect((RequestHandle *)args[0], args[1]) : NULL;
}

/* As `collect` for a request that has ended, but it stays outstanding. */
static PyObject *report(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    LOCK_BINDING;
    if (!is_handle(args, count, 2))
        return NULL;
    Request *request = (Request *)Py_XNewRef(outstanding((RequestHandle *)args[0]));
    PyObject *result = !request             ? Py_NewRef(Py_None)
                       : await_one(request) ? outcome_of(request)
                                            : NULL;
    if (result && args[1] != Py_None && !fill_status(args[1], request))
        Py_CLEAR(result);
    Py_XDECREF(request);
    return result;
}

static PyObject *extra_of(PyObject *Py_UNUSED(module), PyObject *object)
{
    LOCK_BINDING;
    PyObject *extra = PyObject_TypeCheck(object, &RequestType) ? ((Request *)object)->extra : NULL;
    return Py_NewRef(extra ? extra : Py_None);
}

static PyObject *set_extra(PyObject *Py_UNUSED(module), PyObject *args)
{
    LOCK_BINDING;
    Request *request;
    PyObject *extra;
    if (!PyArg_ParseTuple(args, "O!O", &RequestType, &request, &extra))
        return NULL;
    Py_XSETREF(request->extra, Py_NewRef(extra));
    Py_RETURN_NONE;
}

/* For a message that a matched probe has taken in. */
static PyObject *value_of(PyObject *Py_UNUSED(module), PyObject *args)
{
    LOCK_BINDING;
    PyObject *codec;
    PyArrayObject *message;
    if (!PyArg_ParseTuple(args, "OO!", &codec, &PyArray_Type, &message))
        return NULL;
    return PyArray_IS_C_CONTIGUOUS(message) ? load_value(codec, (PyObject *)message)
                                            : (PyErr_BadArgument(), NULL);
}

PyMethodDef mpi4py_functions[] = {
    {"use_type_codes", use_type_codes, METH_O, NULL},
    {"value_of", value_of, METH_VARARGS, NULL},
    {"is_outstanding", is_outstanding, METH_O, NULL},
    {"collect", METHOD(collect_handle), METH_FASTCALL, NULL},
    {"report", METHOD(report), METH_FASTCALL, NULL},
    {"extra_of", extra_of, METH_O, NULL},
    {"set_extra", set_extra, METH_VARARGS, NULL},
    {0},
};

/* ---- The type */

static int handle_traverse(RequestHandle *self, visitproc visit, void *arg)
{
    Py_VISIT(self->impl);
    return 0;
}

static void handle_dealloc(RequestHandle *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->impl);
    Py_TYPE(self)->tp_free(self);
}

#define WITH_KEYWORDS (METH_FASTCALL | METH_KEYWORDS)

static PyMethodDef handle_methods[] = {
    {"Wait", METHOD(wait_for_buffer), WITH_KEYWORDS, "Wait($self, status=None)\n--\n\n"},
    {"wait", METHOD(wait_for_object), WITH_KEYWORDS, "wait($self, status=None)\n--\n\n"},
    {"Waitall", METHOD(wait_for_buffers), WITH_KEYWORDS | METH_CLASS,
     "Waitall($cls, requests, statuses=None)\n--\n\n"},
    {"waitall", METHOD(wait_for_objects), WITH_KEYWORDS | METH_CLASS,
     "waitall($cls, requests, statuses=None)\n--\n\n"},
    {0},
};

static PyMemberDef handle_members[] = {
    {"_impl", T_OBJECT_EX, offsetof(RequestHandle, impl), 0, NULL},
    {0},
};

PyTypeObject RequestHandleType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.RequestHandle",
    .tp_basicsize = sizeof(RequestHandle),
    .tp_flags = Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = (traverseproc)handle_traverse,
    .tp_dealloc = (destructor)handle_dealloc,
    .tp_methods = handle_methods,
    .tp_members = handle_members,
};

static PyMethodDef persistent_methods[] = {
    {"Start", METHOD(handle_start), METH_NOARGS, "Start($self)\n--\n\n"},
    {0},
};

PyTypeObject PersistentHandleType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.PersistentHandle",
    .tp_base = &RequestHandleType,
    .tp_flags = Py_TPFLAGS_BASETYPE,
    .tp_methods = persistent_methods,
};
