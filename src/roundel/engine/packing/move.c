/* Copy between a datatype's scattered runs of bytes and packed memory. */
#include "packing.h"

enum { WORTH_RELEASING = 64 << 10 };

typedef struct {
    int64_t offset, bytes;
} run;

typedef struct {
    int64_t count, stride;
} loop;

typedef struct {
    const run *runs;
    size_t run_count;
    char *packed;
    size_t left; /* of the packed bytes; a short message ends the walk early */
    bool unpacks;
} walk;

static inline void copy(bool unpacks, char *place, char *packed, size_t bytes)
{
    char *into = unpacks ? place : packed, *from = unpacks ? packed : place;
    if (bytes == 8) /* a constant length is one instruction, where a call would dominate */
        memcpy(into, from, 8);
    else if (bytes == 4)
        memcpy(into, from, 4);
    else if (bytes == 16)
        memcpy(into, from, 16);
    else if (bytes == 2)
        memcpy(into, from, 2);
    else if (bytes == 1)
        *into = *from;
    else
        memcpy(into, from, bytes);
}

static void visit_runs(walk *at, uintptr_t origin)
{
    walk here = *at; /* a local copy stays in registers across the stores */
    for (size_t i = 0; i < here.run_count && here.left; i++) {
        size_t bytes = (size_t)here.runs[i].bytes < here.left ? (size_t)here.runs[i].bytes : here.left;
        copy(here.unpacks, (char *)(origin + (uintptr_t)here.runs[i].offset), here.packed, bytes);
        here.packed += bytes;
        here.left -= bytes;
    }
    *at = here;
}

static inline void copy_strided(bool unpacks, uintptr_t place, int64_t stride, char *packed,
                                size_t count, size_t bytes)
{
    if (unpacks)
        for (; count--; place += (uintptr_t)stride, packed += bytes)
            memcpy((char *)place, packed, bytes);
    else
        for (; count--; place += (uintptr_t)stride, packed += bytes)
            memcpy(packed, (char *)place, bytes);
}

/* The innermost loop over a single run, as in a column or a face. Returns the turns it made. */
static size_t visit_strided(walk *at, uintptr_t origin, loop turns)
{
    size_t bytes = (size_t)at->runs->bytes, count = (size_t)turns.count;
    if (count * bytes > at->left)
        count = at->left / bytes;
    uintptr_t place = origin + (uintptr_t)at->runs->offset;
    switch (bytes) {
#define CASE(n) case n: copy_strided(at->unpacks, place, turns.stride, at->packed, count, n); break
        CASE(1); CASE(2); CASE(4); CASE(8); CASE(12); CASE(16); CASE(24); CASE(32);
#undef CASE
    default: copy_strided(at->unpacks, place, turns.stride, at->packed, count, bytes);
    }
    at->packed += count * bytes;
    at->left -= count * bytes;
    return count;
}

static void visit(walk *at, uintptr_t origin, const loop *loops, size_t depth)
{
    if (!depth) {
        visit_runs(at, origin);
        return;
    }
    size_t turn = depth == 1 && at->run_count == 1 ? visit_strided(at, origin, *loops) : 0;
    for (; turn < (size_t)loops->count && at->left; turn++)
        visit(at, origin + turn * (uintptr_t)loops->stride, loops + 1, depth - 1);
}

/* The caller has checked that the runs, repeated by the loops, lie in memory that it may touch. */
PyObject *rd_move(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_ssize_t origin;
    Py_buffer runs, loops, packed;
    int unpacks;
    if (!PyArg_ParseTuple(args, "ny*y*y*p", &origin, &runs, &loops, &packed, &unpacks))
        return NULL;
    walk at = {runs.buf, (size_t)runs.len / sizeof(run), packed.buf, (size_t)packed.len, unpacks};
    bool valid = unpacks || !packed.readonly;
    if (valid && at.run_count && at.left) {
        PyThreadState *saved = at.left >= WORTH_RELEASING ? PyEval_SaveThread() : NULL;
        visit(&at, (uintptr_t)origin, loops.buf, (size_t)loops.len / sizeof(loop));
        if (saved)
            PyEval_RestoreThread(saved);
    }
    PyBuffer_Release(&runs);
    PyBuffer_Release(&loops);
    PyBuffer_Release(&packed);
    return valid ? Py_NewRef(Py_None) : (PyErr_BadArgument(), NULL);
}
