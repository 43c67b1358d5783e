/* Bind a send, a receive, or both at once. With neither, or with nobody for a peer, a request
 * moves nothing. */
#include "call.h"

enum {
    SEND_FLAGS = RD_SYNCHRONOUS | RD_GATED | RD_NEEDS_NO_RECEIVER,
    RECEIVE_FLAGS = RD_MAY_BE_SHORT | RD_ALLOCATES | RD_PEEKS,
};

/* One direction of a call. Its kind is RD_FENCE if there is nothing to do. */
typedef struct {
    enum rd_step_kind kind;
    int32_t peer, tag;
    rd_piece block;
} transfer;

static bool read_number(PyObject *given, PyObject *wildcard, int64_t limit, int32_t *number)
{
    int64_t value = RD_ANY;
    bool valid = given == wildcard || (read_integer(given, &value) && value >= 0 && value < limit);
    *number = (int32_t)value;
    return valid;
}

static bool read_transfer(const Recipe *recipe, arguments *given, int side, transfer *into)
{
    PyObject *peer = given->roles[side ? SENDER : DEST];
    *into = (transfer){.kind = RD_FENCE, .peer = RD_ANY};
    if (!(side ? recipe->receives : recipe->sends) || peer == recipe->nobody)
        return true;
    if (!read_number(peer, side ? recipe->any_source : NULL, recipe->partners, &into->peer) ||
        !read_number(given->roles[side ? RECV_TAG : SEND_TAG], side ? recipe->any_tag : NULL,
                     INT64_C(1) << 31, &into->tag))
        return false;
    into->kind = side ? RD_RECV : RD_SEND;
    into->peer += into->peer == RD_ANY ? 0 : recipe->first_partner;
    return true;
}

static bool cut_transfer(const Recipe *recipe, arguments *given, int side, transfer *into)
{
    const side_rule *rule = &recipe->sides[side];
    if (into->kind == RD_FENCE || (side && recipe->flags & (RD_ALLOCATES | RD_PEEKS)))
        return true;
    if (recipe->codec && !read_values(recipe->codec, given->roles[SOURCE], rule, given->buffers))
        return false;
    return cut_buffer(&given->buffers[side], rule, (tables){0}, &into->block);
}

/* Adds what a receiver with no array of its own needs, beside the text of the signature. */
static void describe(rd_op *send, const Recipe *recipe, PyObject *data)
{
    if (send->signature->hash & RD_DESCRIBED && PyArray_CheckExact(data))
        send->extent = extent_of_array((PyArrayObject *)data);
    if (recipe->annex_bytes.bytes)
        send->annex = &recipe->annex_bytes;
}

static Request *request_for(Context *context, Recipe *recipe, const arguments *given, int side,
                            transfer *what, bool staged)
{
    static Plan *blank;
    if (!blank &&
        !(blank = (Plan *)PyObject_CallFunction((PyObject *)&PlanType, "Oiy", Py_None, 0, "")))
        return NULL;
    Plan *plan = what->kind == RD_FENCE ? blank : (Plan *)(side ? recipe->receives : recipe->sends);
    rd_op *op = rd_op_new_message(what->kind, what->peer, what->tag, what->kind != RD_FENCE);
    Request *request = request_new(context, recipe, plan, op);
    if (!request)
        return NULL;
    op->flags |= (uint32_t)recipe->flags & (side ? RECEIVE_FLAGS : SEND_FLAGS);
    hold_buffer(request, side, &given->buffers[side]);
    bool ready = side ? !recipe->form || listen_for_form(request)
                      : !staged || stage(request, &what->block, 1, false);
    enum rd_status status = ready ? RD_OK : RD_NO_MEMORY;
    if (op->block_count)
        op->blocks[0] = what->block;
    if (status == RD_OK && (status = rd_op_bind(op)) == RD_OK) {
        op->extent = op->bytes;
        if (what->kind == RD_SEND)
            describe(op, recipe, given->buffers[0].owner);
        return request;
    }
    Py_DECREF(request);
    return (Request *)raise_status(status);
}

Request *bind_message(Context *context, Recipe *recipe, arguments *given)
{
    transfer send, receive;
    if (!read_transfer(recipe, given, 0, &send) || !read_transfer(recipe, given, 1, &receive) ||
        !cut_transfer(recipe, given, 1, &receive) || !cut_transfer(recipe, given, 0, &send))
        return PyErr_Occurred() ? NULL : refuse(given, RD_BAD_BLOCKS);
    Request *sending = NULL;
    if (send.kind == RD_SEND || !recipe->receives) {
        bool overlaps = !rd_pieces_apart(&send.block, &receive.block);
        if (!(sending = request_for(context, recipe, given, 0, &send, overlaps)))
            return NULL;
    }
    Request *request = sending;
    if (recipe->receives) {
        if (!(request = request_for(context, recipe, given, 1, &receive, false))) {
            Py_XDECREF(sending);
            return NULL;
        }
        request->partner = sending;
        request->source = receive.kind == RD_FENCE ? NOBODY : NO_SOURCE;
    }
    request->target = Py_NewRef(given->roles[recipe->result == GIVES_SOURCE ? SOURCE : TARGET]);
    return request;
}
