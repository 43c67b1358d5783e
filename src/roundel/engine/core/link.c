/* Put packets on a link, whichever route it takes, and keep its queues and its credit. */
#include <stdlib.h>
#include <string.h>

#include "engine.h"

/* Eager bytes that peers may have waiting here: so much in all, and so much for each. */
enum { ALL_WINDOWS = 32 << 20, LARGEST_WINDOW = 2 << 20, SMALLEST_WINDOW = 256 << 10 };

/* ---- Routes */

static rd_packet *no_room(rd_link *link, enum rd_packet_kind kind, rd_cursor *payload, size_t size)
{
    (void)link, (void)kind, (void)payload, (void)size;
    return NULL;
}

/* What is sent on a link with no route waits until it gets one. */
static rd_route no_route = {.reserve = no_room};

static int64_t window_for(int32_t size)
{
    int64_t share = ALL_WINDOWS / size;
    return share > LARGEST_WINDOW    ? LARGEST_WINDOW
           : share < SMALLEST_WINDOW ? SMALLEST_WINDOW
                                     : share;
}

void rd_link_init(rd_link *link, rd_engine *engine, int32_t rank)
{
    *link = (rd_link){.engine = engine, .route = &no_route, .rank = rank, .life = RD_ALIVE};
    link->credit = window_for(engine->size);
    link->most_owed = link->credit / 4;
    link->next_id = UINT32_MAX - 20; /* so that any job would show an id being cut to 32 bits */
    rd_node *lists[] = {&link->controls, &link->outbox, &link->streaming, &link->receiving};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        rd_list_init(lists[i]);
}

void rd_set_network(rd_engine *engine, rd_route *route)
{
    for (rd_link *link = engine->links; link < engine->links + engine->size; link++)
        if (link->route == &no_route || link->route == engine->network)
            link->route = route ? route : &no_route;
    engine->network = route;
}

bool rd_has_backlog(rd_engine *engine)
{
    rd_route *network = engine->network;
    return engine->traffic.backlogged || (network && network->busy(network));
}

/* ---- Packets */

static void mark_backlog(rd_link *link)
{
    rd_link_activate(link);
    link->engine->traffic.backlogged = true;
}

rd_packet *rd_link_reserve(rd_link *link, enum rd_packet_kind kind, rd_cursor *payload, size_t size)
{
    rd_packet *packet = link->route->reserve(link, kind, payload, size);
    if (!packet)
        mark_backlog(link);
    return packet;
}

void rd_link_commit(rd_link *link, rd_packet *packet, enum rd_packet_kind kind, size_t size)
{
    link->engine->activity++;
    link->route->commit(link, packet, kind, size);
}

void rd_link_poll(rd_link *link, bool thorough)
{
    if (link->route->poll_link)
        link->route->poll_link(link, thorough);
}

/* ---- Control packets */

typedef struct {
    rd_node node;
    rd_packet head;
    size_t size;
    char payload[];
} control;

static bool try_control(rd_link *link, const rd_packet *head, const void *payload, size_t size)
{
    rd_piece piece = rd_contiguous((char *)payload, size);
    rd_packet *packet = rd_link_reserve(link, head->kind, &(rd_cursor){&piece, 0}, size);
    if (!packet)
        return false;
    memcpy(packet, head, offsetof(rd_packet, flag));
    rd_link_commit(link, packet, head->kind, size);
    if (link->status && head->kind >= RD_BREAK)
        atomic_fetch_add(&link->status->alerts, 1); /* pairs with the loads in rd_read_alerts */
    return true;
}

void rd_send_control(rd_link *link, const rd_packet *head, const void *payload, size_t size)
{
    /* A peer that has finished still listens: it has to hear from us before it exits. */
    if (link->life > RD_FINISHED ||
        (rd_list_empty(&link->controls) && try_control(link, head, payload, size)))
        return;
    control *queued = malloc(sizeof *queued + size);
    if (!queued) {
        link->engine->health.exhausted = true;
        return;
    }
    memcpy(&queued->head, head, sizeof *head);
    queued->size = size;
    if (size)
        memcpy(queued->payload, payload, size);
    rd_list_append(&link->controls, &queued->node);
    mark_backlog(link);
}

static void free_control(control *queued)
{
    rd_list_remove(&queued->node);
    free(queued);
}

void rd_flush_controls(rd_link *link)
{
    RD_EACH(control, queued, &link->controls, node) {
        if (!try_control(link, &queued->head, queued->payload, queued->size))
            return;
        free_control(queued);
    }
}

void rd_drop_controls(rd_link *link)
{
    RD_EACH(control, queued, &link->controls, node)
        free_control(queued);
}

bool rd_link_define(rd_link *link, const rd_signature *signature)
{
    uint64_t *told = &link->told[signature->hash % RD_TEXTS];
    if (*told == signature->hash)
        return true;
    if (!try_control(link, &(rd_packet){.kind = RD_DEFINE}, signature, sizeof *signature))
        return false;
    *told = signature->hash;
    return true;
}

bool rd_link_annex(rd_link *link, const rd_signature *signature, const rd_piece *annex)
{
    return link->told[signature->hash % RD_TEXTS] == signature->hash ||
           annex->bytes > link->route->max_payload ||
           try_control(link, &(rd_packet){.kind = RD_ANNEX}, annex->address, annex->bytes);
}

void rd_release_credit(rd_link *link, const rd_packet *packet)
{
    if (packet->kind != RD_EAGER)
        return;
    link->owed += (int64_t)(rd_payload_size(packet) + RD_EAGER_OVERHEAD);
    if (link->owed >= link->most_owed) {
        rd_packet head = {.kind = RD_CREDIT, .length = (uint64_t)link->owed};
        rd_send_control(link, &head, NULL, 0);
        link->owed = 0;
    }
}

/* ---- Tasks */

void rd_expect(rd_task *task, bool expecting)
{
    if (task->expecting == expecting)
        return;
    task->expecting = expecting;
    int change = expecting ? 1 : -1;
    if (!task->link) {
        task->op->context->engine->traffic.wildcards += change;
        return;
    }
    task->link->expected += change;
    if (expecting)
        rd_link_activate(task->link);
}

void rd_enqueue(rd_task *task, enum rd_task_state state, rd_node *list)
{
    task->state = (uint8_t)state;
    rd_list_move(list, &task->node);
    rd_link_activate(task->link);
}

/* Two messages share a key only if 2^47 others came between them, which takes years. */
static uint64_t rendezvous_key(const rd_link *link, enum rd_step_kind kind, uint64_t id)
{
    _Static_assert(RD_MAX_RANKS <= 1 << 16, "a rank fits its part of the key");
    return id << 17 | (uint64_t)(kind == RD_SEND) << 16 | (uint64_t)link->rank;
}

void rd_begin_rendezvous(rd_task *task, uint64_t id)
{
    task->id = id;
    rd_table_add(&task->link->engine->ops.rendezvous, &task->entry,
                 rendezvous_key(task->link, task->step->kind, id));
}

rd_task *rd_find_task(const rd_link *link, enum rd_step_kind kind, uint64_t id)
{
    rd_entry *entry = rd_table_first(&link->engine->ops.rendezvous, rendezvous_key(link, kind, id));
    return entry ? RD_OWNER(entry, rd_task, entry) : NULL;
}

void rd_reclaim(rd_task *task)
{
    if ((task->state == RD_ANNOUNCED || task->state == RD_DIRECT) && task->link->route->reclaim)
        task->link->route->reclaim(task);
}
