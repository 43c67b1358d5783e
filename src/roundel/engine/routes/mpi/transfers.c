/* Move long messages straight between the arrays.
 *
 * The receiver picks a tag and names it in its ASK_DIRECT. The bytes then follow in pieces, one at
 * a time, of lengths that the sender chooses. An empty piece says that no more will come.
 *
 * MPI can't take back a piece that is under way. So an aborted operation stays pinned until that
 * piece has ended, and an aborted receiver takes whatever still comes into memory of its own. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "route.h"

enum {
    LONGEST_PIECE = 32 << 20, /* long enough to hide the pause after it, short enough to wait for */
    PACKED_PIECE = 256 << 10, /* shorter runs of memory are packed together */
    URGENT_FOR = 1000 * 1000 * 1000, /* nanoseconds after which a piece counts as stalled */
};

typedef struct {
    rd_node node;
    rd_task *task; /* NULL once it was aborted */
    rd_op *pinned;
    int64_t deadline; /* of the pin */
    rd_handle request;
    int32_t peer, tag;
    bool sends, pending;
    bool lent;           /* the current piece lies in the operation's memory */
    size_t left;         /* the bytes that have not been handed to MPI, or not come from it */
    char *bounce_buffer; /* for packed or discarded pieces */
} transfer;

static transfer *begin(rd_mpi_route *route, rd_link *link, rd_task *task, int32_t tag, bool sends)
{
    transfer *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (transfer){.task = task, .peer = link->rank, .tag = tag, .sends = sends};
    self->left = task ? task->length - task->done : 1;
    rd_list_append(&route->transfers, &self->node);
    if (task)
        task->route_state = self;
    return self;
}

static void end(rd_mpi_route *route, transfer *self)
{
    if (self->task)
        self->task->route_state = NULL;
    if (self->task && !self->left && !route->fault.code)
        rd_task_finish(self->task); /* else the news of a failure will end it */
    if (!self->sends)
        route->free_tags[route->free_tag_count++] = (int16_t)self->tag;
    rd_list_remove(&self->node);
    if (rd_list_empty(&route->transfers))
        route->base.urgent_until = 0;
    free(self->bounce_buffer);
    free(self);
}

static bool has_bounce_buffer(rd_mpi_route *route, transfer *self, size_t bytes)
{
    if (!self->bounce_buffer && !(self->bounce_buffer = malloc(bytes)))
        rd_mpi_exhaust(route);
    return self->bounce_buffer;
}

static void send_piece(rd_mpi_route *route, transfer *self)
{
    const char *from = "";
    size_t count = 0;
    if (self->task) {
        rd_cursor *cursor = &self->task->cursors[RD_LEFT];
        size_t packed = rd_min(self->left, PACKED_PIECE);
        count = rd_cursor_run(cursor, rd_min(self->left, LONGEST_PIECE));
        if ((self->lent = count >= packed)) {
            from = rd_cursor_take(cursor, count);
        } else if (has_bounce_buffer(route, self, packed)) {
            rd_cursor_gather(cursor, self->bounce_buffer, count = packed);
            from = self->bounce_buffer;
        } else {
            return;
        }
    }
    self->left = count ? self->left - count : 0;
    self->pending = rd_mpi_send(route, from, count, self->peer, self->tag, &self->request);
}

static void receive_piece(rd_mpi_route *route, transfer *self)
{
    size_t most = rd_min(self->left, LONGEST_PIECE);
    if (!(self->lent = self->task) && !has_bounce_buffer(route, self, most))
        return;
    char *into =
        self->lent ? rd_cursor_take(&self->task->cursors[RD_TARGET], 0) : self->bounce_buffer;
    self->pending = rd_mpi_receive(route, into, most, self->peer, self->tag, &self->request);
}

static void start_piece(rd_mpi_route *route, transfer *self)
{
    if (route->fault.code)
        return;
    (self->sends ? send_piece : receive_piece)(route, self);
    if (self->task)
        route->base.urgent_until = rd_now() + URGENT_FOR;
}

/* Returns whether the sender may send more. */
static bool count_piece(rd_mpi_route *route, transfer *self, const rd_mpi_status *status)
{
    int64_t count = route->fault.code ? 0 : rd_mpi_count(route, status);
    if (count > 0) {
        self->left -= (size_t)count;
        if (self->task)
            rd_cursor_take(&self->task->cursors[RD_TARGET], (size_t)count);
    }
    return count != 0;
}

/* Goes on to the next piece if the current one has ended. Nothing is pending after the last. */
static void advance(rd_mpi_route *route, transfer *self)
{
    rd_mpi_status status;
    if (!self->pending || rd_mpi_pending(route, &self->request, &status))
        return;
    self->pending = self->lent = false;
    route->engine->activity++;
    if ((self->sends || count_piece(route, self, &status)) && self->left)
        start_piece(route, self);
}

/* A target in several pieces of memory is declined, and so is everything while no tag is free. */
int32_t rd_mpi_receive_direct(rd_task *task)
{
    rd_mpi_route *route = rd_mpi_of(task->link->route);
    size_t left = task->length - task->done;
    if (!route->free_tag_count || rd_cursor_run(&task->cursors[RD_TARGET], left) < left)
        return 0;
    int32_t tag = route->free_tags[route->free_tag_count - 1];
    transfer *self = begin(route, task->link, task, tag, false);
    if (!self)
        return 0;
    route->free_tag_count--;
    start_piece(route, self);
    return tag;
}

void rd_mpi_send_direct(rd_link *link, rd_task *task, int32_t tag)
{
    rd_mpi_route *route = rd_mpi_of(link->route);
    transfer *self = begin(route, link, task, tag, true);
    if (self) {
        start_piece(route, self);
        return;
    }
    if (task)
        task->route_state = NULL;
    rd_mpi_exhaust(route);
}

void rd_mpi_reclaim(rd_task *task)
{
    rd_mpi_route *route = rd_mpi_of(task->link->route);
    transfer *self = task->state == RD_DIRECT ? task->route_state : NULL;
    if (!self)
        return;
    self->task = NULL;
    if (self->pending && rd_mpi_allowed(route)) {
        if (!self->sends)
            rd_mpi_cancel(route, &self->request);
        advance(route, self);
    }
    if (self->pending && self->lent) {
        self->pinned = task->op;
        self->pinned->pins++;
        self->deadline = rd_now() + route->mpi.patience;
    }
}

/* Returning the arrays now could corrupt them or the peer's result, and waiting on is a hang. */
static void end_job(rd_mpi_route *route)
{
    ssize_t written = write(STDERR_FILENO, route->mpi.stuck, strlen(route->mpi.stuck));
    (void)written;
    rd_let_output_be_read();
    if (rd_mpi_allowed(route))
        route->mpi.abort(route->mpi.world, 1); /* on any other, Intel MPI waits for the peers */
    _exit(1);
}

void rd_mpi_poll_transfers(rd_mpi_route *route)
{
    bool allowed = rd_mpi_allowed(route);
    RD_EACH(transfer, self, &route->transfers, node) {
        if (allowed)
            advance(route, self);
        if (self->pinned && !(self->pending && self->lent)) {
            rd_op_unpin(self->pinned);
            self->pinned = NULL;
        }
        if (self->pinned && rd_now() > self->deadline)
            end_job(route);
        if (!self->pending)
            end(route, self);
    }
}
