/* What ranks need to outlast a piece of work: to tell whether all have made the same calls, and to
 * start afresh on the same communicators after a failure. */
#include "binding.h"

/* One that a member has closed can never be whole again, and reports its own faults. */
static bool is_whole(const rd_context *context)
{
    return context->size && !context->closed && !context->leavers;
}

typedef struct {
    uint64_t id, calls, starts, broken, members;
} count;

static size_t fill_counts(rd_engine *core, count *counts, bool *broken)
{
    size_t length = 0;
    RD_EACH(rd_context, context, &core->contexts, node) {
        if (context->size && context->cause.code)
            rd_keep_unreported(context);
        rd_note_unopened(context);
        if (!is_whole(context))
            continue;
        *broken |= context->cause.code != 0;
        if (counts)
            counts[length] = (count){context->id, context->upcoming, context->starts,
                                     context->cause.code != 0, (uint64_t)context->size};
        length++;
    }
    return length;
}

PyObject *engine_tally(Engine *self, PyObject *Py_UNUSED(ignored))
{
    LOCK_BINDING;
    if (!engine_usable(self))
        return NULL;
    rd_engine *core = self->core;
    bool broken = false;
    rd_lock(core);
    rd_progress(core, true);
    size_t length = fill_counts(core, NULL, &broken);
    count *counts = malloc((length + 1) * sizeof *counts);
    if (counts)
        fill_counts(core, counts, &broken);
    broken |= core->health.unreported.code != 0;
    bool busy = core->ops.running_count || rd_has_backlog(core);
    rd_unlock(core);
    if (!counts)
        return PyErr_NoMemory();
    PyObject *tally = Py_BuildValue("y#OO", (char *)counts, (Py_ssize_t)(length * sizeof *counts),
                                    broken ? Py_True : Py_False, busy ? Py_True : Py_False);
    free(counts);
    return tally;
}

static void restart_persistent_ops(rd_context *context)
{
    const rd_table *ops = &context->ops;
    for (size_t bucket = 0; bucket < (size_t)1 << ops->bits; bucket++)
        for (rd_entry *entry = ops->buckets[bucket]; entry; entry = entry->next)
            RD_OWNER(entry, rd_op, entry)->run = 0;
    context->starts = 0;
}

static void mend(rd_context *context, uint64_t calls)
{
    restart_persistent_ops(context);
    context->upcoming = calls;
    context->horizon = UINT64_MAX;
    context->cause = (rd_fault){0};
    context->reported = context->told = context->aborted = false;
}

/* No rank may have an operation running or a packet in flight. Dropping a message may send credit,
 * and nothing else. */
PyObject *engine_mend(Engine *self, PyObject *args)
{
    LOCK_BINDING;
    const char *packed;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(args, "y#", &packed, &bytes) || !engine_usable(self))
        return NULL;
    rd_engine *core = self->core;
    rd_lock(core);
    RD_EACH(rd_context, context, &core->contexts, node) {
        rd_context_drop_messages(context);
        context->reported |= context->size > 0;
    }
    uint64_t pair[2]; /* a context, and the number of its next call */
    for (size_t at = 0; at + sizeof pair <= (size_t)bytes; at += sizeof pair) {
        memcpy(pair, packed + at, sizeof pair);
        /* This rank may open it only later, as it does a line of a grid. */
        rd_context *context = rd_context_find(core, pair[0]);
        if (!context)
            core->health.exhausted = true;
        else if (!context->closed && !context->leavers)
            mend(context, pair[1]);
    }
    core->health.unreported = (rd_fault){0};
    core->health.unreceived.count = 0;
    rd_progress(core, true);
    rd_unlock(core);
    Py_RETURN_NONE;
}
