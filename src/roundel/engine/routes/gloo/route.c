/* Gather packets into frames, and take frames apart. */
#include "route.h"

#include <stdlib.h>

#include "../../os/system.h"

/* The longest payload: so much for all peers together, and so much for each. */
enum { ALL_PAYLOADS = 64 << 20, LONGEST_PAYLOAD = 4 << 20, SHORTEST_PAYLOAD = 256 << 10 };
enum { ROOM_FOR_HEADS = 4 << 10 };

typedef struct {
    rd_gloo_frame *filling, *leaving;
    rd_node filling_tasks, leaving_tasks; /* the sends that end with each */
    bool hung_up;
    bool urgent;  /* `filling` holds more than credit, for which no send waits */
    bool refused; /* a packet has found no room in `filling` */
    bool asleep;  /* its sending thread waits for `news` */
    _Atomic uint32_t news;
} gloo_peer;

struct rd_gloo_route {
    rd_route base;
    rd_engine *engine;
    gloo_peer peers[];
};

static const rd_gloo_frame empty = {.length = sizeof empty};

static gloo_peer *peer_of(const rd_link *link)
{
    return &((rd_gloo_route *)link->route)->peers[link->rank];
}

size_t rd_gloo_frame_bytes(int32_t ranks)
{
    size_t payload = LONGEST_PAYLOAD;
    while (payload > SHORTEST_PAYLOAD && payload * (size_t)ranks > ALL_PAYLOADS)
        payload /= 2;
    return payload + ROOM_FOR_HEADS;
}

static size_t room_of(const rd_route *route) { return route->max_payload + ROOM_FOR_HEADS; }

static size_t packet_bytes(const rd_packet *packet)
{
    return sizeof *packet + (packet->inline_size == RD_OUT_OF_LINE ? rd_lines(packet->size) : 0);
}

/* ---- Sending */

static void wake_sender(gloo_peer *peer)
{
    if (!peer->asleep)
        return;
    peer->asleep = false;
    atomic_fetch_add(&peer->news, 1); /* pairs with the load in rd_gloo_take */
    rd_wake(&peer->news);
}

static rd_packet *reserve(rd_link *link, enum rd_packet_kind kind, rd_cursor *payload, size_t size)
{
    gloo_peer *peer = peer_of(link);
    if (peer->filling->length + sizeof(rd_packet) + rd_lines(size) > room_of(link->route)) {
        peer->refused = peer->urgent = true;
        wake_sender(peer);
        return NULL;
    }
    rd_packet *packet = (rd_packet *)((char *)peer->filling + peer->filling->length);
    *packet = (rd_packet){0};
    rd_cursor_gather(payload, rd_fits_inline(kind, size) ? packet->bytes : (char *)(packet + 1),
                     size);
    return packet;
}

static void commit(rd_link *link, rd_packet *packet, enum rd_packet_kind kind, size_t size)
{
    gloo_peer *peer = peer_of(link);
    rd_seal(packet, kind, size, RD_OUT_OF_LINE);
    if (peer->hung_up)
        return;
    peer->filling->length += (uint32_t)packet_bytes(packet);
    if ((peer->urgent |= kind != RD_CREDIT))
        wake_sender(peer);
}

/* If the send ended now, its process might exit with the frame still here. */
static void finish_send(rd_task *task)
{
    gloo_peer *peer = peer_of(task->link);
    if (peer->hung_up && task->link->life == RD_FINISHED) {
        rd_task_finish(task);
        return;
    }
    task->state = RD_LEAVING;
    rd_list_move(&peer->filling_tasks, &task->node);
}

static void finish_all(rd_engine *engine, rd_node *tasks)
{
    while (!rd_list_empty(tasks))
        rd_task_finish(RD_OWNER(tasks->next, rd_task, node));
    rd_run_ready(engine);
}

const rd_gloo_frame *rd_gloo_take(rd_gloo_route *route, int32_t rank)
{
    gloo_peer *peer = &route->peers[rank];
    rd_lock(route->engine);
    finish_all(route->engine, &peer->leaving_tasks);
    while (!peer->urgent && !peer->hung_up) {
        uint32_t seen = atomic_load(&peer->news); /* pairs with the addition in wake_sender */
        peer->asleep = true;
        rd_unlock(route->engine);
        rd_sleep(&peer->news, seen, -1);
        rd_lock(route->engine);
    }
    rd_gloo_frame *frame = peer->filling;
    frame->is_last = peer->hung_up;
    peer->filling = peer->leaving;
    peer->leaving = frame;
    *peer->filling = empty;
    RD_EACH(rd_task, task, &peer->filling_tasks, node)
        rd_list_move(&peer->leaving_tasks, &task->node);
    route->engine->activity += peer->refused;
    peer->refused = peer->urgent = false;
    rd_unlock(route->engine);
    return frame;
}

void rd_gloo_hang_up(rd_gloo_route *route, int32_t rank)
{
    rd_link *link = &route->engine->links[rank];
    rd_lock(route->engine);
    route->peers[rank].hung_up = true;
    wake_sender(&route->peers[rank]);
    if (link->life == RD_ALIVE)
        rd_mark_departed(link, RD_DEAD);
    finish_all(route->engine, &route->peers[rank].leaving_tasks);
    finish_all(route->engine, &route->peers[rank].filling_tasks);
    rd_unlock(route->engine);
}

/* ---- Receiving */

bool rd_gloo_deliver(rd_gloo_route *route, int32_t rank, const rd_gloo_frame *frame)
{
    rd_engine *engine = route->engine;
    if (frame->length > room_of(&route->base))
        return false;
    size_t at = sizeof *frame;
    rd_lock(engine);
    while (at + sizeof(rd_packet) <= frame->length) {
        const rd_packet *packet = (const rd_packet *)((const char *)frame + at);
        if ((at += packet_bytes(packet)) > frame->length)
            break;
        const char *payload =
            packet->inline_size == RD_OUT_OF_LINE ? (const char *)(packet + 1) : packet->bytes;
        rd_handle_packet(&engine->links[rank], packet, payload);
        rd_run_ready(engine);
    }
    engine->activity++;
    rd_progress(engine, false);
    rd_unlock(engine);
    return at == frame->length && !frame->is_last;
}

/* ---- The route. Frames come and go whether or not anybody polls. */

static void poll(rd_route *base, bool thorough) { (void)base, (void)thorough; }

static bool busy(rd_route *base) { return (void)base, false; }

static const rd_route interface = {
    .reserve = reserve,
    .commit = commit,
    .poll = poll,
    .busy = busy,
    .finish_send = finish_send,
    .has_threads = true,
};

rd_gloo_route *rd_gloo_open(rd_engine *engine, char *frames)
{
    rd_gloo_route *route = calloc(1, sizeof *route + (size_t)engine->size * sizeof(gloo_peer));
    if (!route)
        return NULL;
    size_t room = rd_gloo_frame_bytes(engine->size);
    route->base = interface;
    route->base.max_payload = room - ROOM_FOR_HEADS;
    route->engine = engine;
    rd_lock(engine);
    rd_set_network(engine, &route->base);
    for (int32_t rank = 0; rank < engine->size; rank++, frames += 2 * room) {
        route->peers[rank].filling = (rd_gloo_frame *)frames;
        route->peers[rank].leaving = (rd_gloo_frame *)(frames + room);
        rd_list_init(&route->peers[rank].filling_tasks);
        rd_list_init(&route->peers[rank].leaving_tasks);
        if (engine->links[rank].route == &route->base) {
            *route->peers[rank].filling = empty;
            engine->links[rank].credit = 2 * (int64_t)room;
        }
    }
    rd_unlock(engine);
    return route;
}

void rd_gloo_free(rd_gloo_route *route)
{
    rd_lock(route->engine);
    rd_set_network(route->engine, NULL);
    rd_unlock(route->engine);
    free(route);
}
