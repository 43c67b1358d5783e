/* The parts of DLPack's binary interface that are read here. */
#ifndef RD_DLPACK_H
#define RD_DLPACK_H

#include "binding.h"

typedef struct {
    void *data;
    int32_t device_type, device_id, axes;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* the strides count items */
    uint64_t byte_offset;
} dlpack_tensor;

typedef struct {
    uint32_t major, minor;
    void *manager, *deleter;
    uint64_t flags;
    dlpack_tensor tensor;
} dlpack_versioned_tensor;

/* What a tensor's type offers as `__dlpack_c_exchange_api__`. */
typedef struct {
    uint32_t major, minor;
    void *older, *allocate, *export_managed, *import_managed;
    int (*borrow)(void *object, dlpack_tensor *into);
} dlpack_exchange;

enum { DLPACK_READ_ONLY = 1, DLPACK_CPU = 1, DLPACK_COMPLEX = 5 };

PyObject *read_dlpack(PyObject *module, PyObject *capsule);

#endif
