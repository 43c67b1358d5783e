/* What the mpi4py stand-in does per byte, and what Python can't do with raw memory. */
#ifndef RD_PACKING_H
#define RD_PACKING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

PyObject *rd_move(PyObject *module, PyObject *args);
PyObject *rd_read_dlpack(PyObject *module, PyObject *capsule);

#endif
