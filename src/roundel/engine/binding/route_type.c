/* An engine's ties to MPI: its route, and its companion. launch/join/mpi/jobs.py makes them. */
#include "binding.h"

#include "../routes/mpi/route.h"

typedef struct {
    PyObject_HEAD
    Engine *engine;
    rd_mpi_route *core; /* NULL once closed */
} Route;

static PyObject *route_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    LOCK_BINDING;
    Engine *engine;
    const char *packed;
    Py_ssize_t bytes;
    rd_mpi_library mpi;
    if (!PyArg_ParseTuple(args, "O!y#", &EngineType, &engine, &packed, &bytes) ||
        !engine_usable(engine))
        return NULL;
    if (bytes != sizeof mpi || packed[bytes - 1] || engine->core->network)
        return PyErr_BadArgument(), NULL;
    memcpy(&mpi, packed, sizeof mpi);
    Route *self = (Route *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->engine = (Engine *)Py_NewRef(engine);
    if ((self->core = rd_mpi_open(engine->core, &mpi)))
        return (PyObject *)self;
    Py_DECREF(self);
    return PyErr_NoMemory();
}

static PyObject *route_close(Route *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    if (inherited(self->engine))
        return raise_status(RD_FORKED);
    enum rd_mpi_closing state = self->core ? rd_mpi_close(self->core) : RD_MPI_CLOSED;
    if (state == RD_MPI_CLOSED)
        self->core = NULL;
    return PyLong_FromLong(state);
}

/* While the route is open, MPI may use its buffers and the engine's arrays, so all of them stay. */
static void route_dealloc(Route *self)
{
    if (!self->core)
        Py_DECREF(self->engine);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *keep_mpi_moving(PyObject *Py_UNUSED(module), PyObject *args)
{
    LOCK_BINDING;
    Engine *engine;
    const char *packed;
    Py_ssize_t bytes;
    int restless;
    rd_mpi_library mpi;
    if (!PyArg_ParseTuple(args, "O!y#p", &EngineType, &engine, &packed, &bytes, &restless) ||
        !engine_usable(engine))
        return NULL;
    if (bytes != sizeof mpi || engine->core->companion.state)
        return PyErr_BadArgument(), NULL;
    memcpy(&mpi, packed, sizeof mpi);
    return rd_mpi_accompany(engine->core, &mpi, restless) ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *leave_mpi_alone(PyObject *Py_UNUSED(module), PyObject *args)
{
    LOCK_BINDING;
    Engine *engine;
    if (!PyArg_ParseTuple(args, "O!", &EngineType, &engine))
        return NULL;
    return inherited(engine) ? raise_status(RD_FORKED) : PyBool_FromLong(rd_mpi_part(engine->core));
}

PyMethodDef route_functions[] = {
    {"keep_mpi_moving", keep_mpi_moving, METH_VARARGS, NULL},
    {"leave_mpi_alone", leave_mpi_alone, METH_VARARGS, NULL},
    {0},
};

static PyMethodDef route_methods[] = {{"close", METHOD(route_close), METH_NOARGS, NULL}, {0}};

PyTypeObject RouteType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.Route",
    .tp_basicsize = sizeof(Route),
    .tp_new = route_new,
    .tp_dealloc = (destructor)route_dealloc,
    .tp_methods = route_methods,
};
