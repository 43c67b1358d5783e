/* Tell the dtype and the shape of a message, for a probe or a receive with no `out`.
 *
 * The text of its signature has the dtype and the shape of a row, and runtime/forms.py reads that.
 * Its extent has the rest: the bytes, or else the number of rows if those are empty. */
#include "call.h"

#define NO_AXES (UINT64_C(1) << 62) /* as in signatures.py */

enum { FORM = 2 }; /* where a request holds it, in place of a target's owner */

uint64_t extent_of_array(PyArrayObject *array)
{
    size_t unit = row_bytes_along(array, 0);
    return PyArray_NDIM(array) ? (size_t)PyArray_DIM(array, 0) * (unit ? unit : 1) : unit | NO_AXES;
}

bool listen_for_form(Request *request)
{
    Py_XSETREF(request->held[FORM], PyBytes_FromStringAndSize(NULL, sizeof(rd_form)));
    if (request->held[FORM])
        request->op->form = (rd_form *)PyBytes_AS_STRING(request->held[FORM]);
    return request->held[FORM];
}

/* The number of axes of a message whose rows are like those of `sample`. */
static int find_shape(const rd_form *form, PyArrayObject *sample, npy_intp *shape)
{
    size_t unit = row_bytes_along(sample, 0);
    memcpy(shape, PyArray_DIMS(sample), (size_t)PyArray_NDIM(sample) * sizeof *shape);
    shape[0] = (npy_intp)(form->extent / (unit ? unit : 1));
    return form->extent & NO_AXES ? 0 : PyArray_NDIM(sample);
}

static PyObject *envelope(const Request *request, const rd_form *form, PyArrayObject *sample)
{
    if (!sample)
        return Py_BuildValue("iiOO", request->source, request->tag, Py_None, Py_None);
    npy_intp shape[NPY_MAXDIMS];
    int axes = find_shape(form, sample, shape);
    return Py_BuildValue("iiON", request->source, request->tag, PyArray_DESCR(sample),
                         PyArray_IntTupleFromIntp(axes, shape));
}

/* A large array stays in the memory that it came to. */
static PyObject *array_of(Request *request, const rd_form *form, PyArrayObject *sample)
{
    npy_intp shape[NPY_MAXDIMS];
    int axes = find_shape(form, sample, shape);
    bool stays = request->received >= LARGE_VALUE;
    PyArrayObject *array = (PyArrayObject *)PyArray_NewFromDescr(
        &PyArray_Type, (PyArray_Descr *)Py_NewRef(PyArray_DESCR(sample)), axes, shape, NULL,
        stays ? request->allocated : NULL, stays ? NPY_ARRAY_CARRAY : 0, NULL);
    if (array && (size_t)PyArray_NBYTES(array) != request->received) {
        Py_SETREF(array, (PyArrayObject *)raise_status(RD_BAD_BLOCKS));
    } else if (array && stays) {
        PyObject *owner = load_message(NULL, &request->allocated, request->received);
        if (!owner || PyArray_SetBaseObject(array, owner) < 0)
            Py_CLEAR(array);
    } else if (array) {
        memcpy(PyArray_DATA(array), request->allocated, request->received);
    }
    return (PyObject *)array;
}

PyObject *result_by_form(Request *request)
{
    const Recipe *recipe = request->recipe;
    const rd_form *form = (rd_form *)PyBytes_AS_STRING(request->held[FORM]);
    if (!form->text[0] && recipe->result == GIVES_ENVELOPE)
        return envelope(request, form, NULL);
    PyObject *text =
        PyBytes_FromStringAndSize(form->text, (Py_ssize_t)strnlen(form->text, RD_TEXT));
    PyObject *sample = text ? PyObject_CallOneArg(recipe->form, text) : NULL, *result = NULL;
    if (sample && (!PyArray_CheckExact(sample) || !PyArray_NDIM((PyArrayObject *)sample)))
        PyErr_BadArgument();
    else if (sample && recipe->result == GIVES_ARRAY)
        result = array_of(request, form, (PyArrayObject *)sample);
    else if (sample)
        result = envelope(request, form, (PyArrayObject *)sample);
    Py_XDECREF(text);
    Py_XDECREF(sample);
    free(request->allocated);
    request->allocated = NULL;
    return result;
}

static PyObject *annexes(PyObject *Py_UNUSED(module), PyObject *object)
{
    LOCK_BINDING;
    if (!PyObject_TypeCheck(object, &EngineType))
        return PyErr_BadArgument(), NULL;
    Engine *engine = (Engine *)object;
    if (inherited(engine))
        return raise_status(RD_FORKED);
    rd_lock(engine->core);
    const rd_annex *annex = engine->core->signatures.annexes;
    rd_unlock(engine->core);
    PyObject *list = PyList_New(0);
    for (; list && annex; annex = annex->next) {
        PyObject *bytes = PyBytes_FromStringAndSize(annex->bytes, (Py_ssize_t)annex->size);
        if (!bytes || PyList_Append(list, bytes) < 0)
            Py_CLEAR(list);
        Py_XDECREF(bytes);
    }
    return list;
}

PyMethodDef form_functions[] = {{"annexes", annexes, METH_O, NULL}, {0}};
