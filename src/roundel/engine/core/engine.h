/* The engine runs schedules. It knows nothing of Python. This header gives all of its core.
 *
 * link       this rank's connection to one peer, itself included
 * route      what carries a link's packets: shared memory, or a network library
 * context    this rank's part of a communicator
 * operation  a program bound to memory; or one point-to-point message
 * task       one step of an operation
 *
 * One lock guards an engine. A function that takes a link, a context, a task or a started
 * operation needs it, unless its comment says otherwise.
 *
 * The core's files lie in layers, and call only those before them:
 *
 *   base      table.c, program.c, doorbell.c, link.c, lock.c, signatures.c, unexpected.c, bind.c
 *   ending    tasks.c, faults.c, cards.c, context.c
 *   protocol  send.c, receive.c, point_to_point.c, matching.c, bundles.c, peers.c, dispatch.c
 *   running   ready.c, progress.c, watchdog.c, operation.c, callbacks.c
 *   threads   backoff.c, wait.c, background.c, engine.c
 *
 * The routes lie above them all. The core reaches a route only through route.h. */
#ifndef RD_ENGINE_H
#define RD_ENGINE_H

#include "context.h"
#include "faults.h"
#include "link.h"
#include "operation.h"
#include "progress.h"
#include "protocol.h"
#include "route.h"
#include "state.h"
#include "wait.h"

/* ---- engine.c: none of these needs the lock */

/* It is of no use until a route has taken its link to itself. NULL if memory ran out. */
rd_engine *rd_engine_new(int32_t rank, int32_t size, int32_t ranks_per_core);
/* Shows that this rank has ended, as RD_FINISHED or RD_FAILED. One that `lingers` goes on polling
 * until all others have. */
void rd_engine_leave(rd_engine *engine, enum rd_life life, bool lingers);
/* It calls no route, and frees none. */
void rd_engine_free(rd_engine *engine);

#endif
