/* The route to ranks that share no memory with this one, under PyTorch.
 *
 * Gloo can be called only through Python, and its waits block. So this route just gathers packets
 * into frames and takes frames apart. For each peer, two threads of compat/pytorch/carrier.py carry
 * them. A frame grows while the one before it is on its way.
 *
 * A frame costs a handshake of Gloo's and several thread switches, as much as copying some MiB. So
 * frames are long, and whatever fits into one is sent eagerly.
 *
 * Each function here takes the engine's lock itself. */
#ifndef RD_GLOO_ROUTE_H
#define RD_GLOO_ROUTE_H

#include "../../core/route.h"

/* Packets follow, each with its payload in whole cache lines. */
typedef struct {
    _Alignas(64) uint32_t length; /* with this head */
    uint32_t is_last;
} rd_gloo_frame;

typedef struct rd_gloo_route rd_gloo_route;

/* The room for a frame in a job of so many ranks. */
size_t rd_gloo_frame_bytes(int32_t ranks);
/* `frames` has room for two frames for each rank, and is aligned as they are. Only those of far
 * ranks are touched. NULL if memory ran out. */
rd_gloo_route *rd_gloo_open(rd_engine *engine, char *frames);
/* No thread may be in another of these functions. */
void rd_gloo_free(rd_gloo_route *route);

/* Waits for a frame to send. It stays as it is until the next call. */
const rd_gloo_frame *rd_gloo_take(rd_gloo_route *route, int32_t rank);
/* Handles a frame that has come. False if no more will: it is the peer's last, or malformed. */
bool rd_gloo_deliver(rd_gloo_route *route, int32_t rank, const rd_gloo_frame *frame);
/* Makes the frame that is being filled the last. A peer that has not said goodbye is dead. */
void rd_gloo_hang_up(rd_gloo_route *route, int32_t rank);

#endif
