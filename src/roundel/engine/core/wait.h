/* How threads share an engine, and how they wait.
 *
 * Any thread that waits makes progress on every operation. When none does, the background thread
 * takes over. */
#ifndef RD_WAIT_H
#define RD_WAIT_H

#include "state.h"

enum { RD_SHORT_OPERATION = 256 << 10 }; /* bytes */

enum rd_outcome { RD_REACHED, RD_PAUSED, RD_CALLBACK };

/* Waits for any of `ops`; with none, for every peer to end. */
typedef struct {
    rd_op *const *ops;
    size_t count;
    int64_t deadline;
    bool patient; /* it has waited before, so it need not spin */
} rd_goal;

/* ---- lock.c */

void rd_lock(rd_engine *engine);
void rd_unlock(rd_engine *engine);
/* Whether something needs progress although no caller may be waiting for it. */
bool rd_has_background_work(rd_engine *engine);
/* Gets the background thread going at once. It needs no lock. */
void rd_nudge(rd_engine *engine);

/* ---- wait.c */

/* A few microseconds of polling for a short operation. The caller holds the lock. With
 * `for_good` it will not cancel a receive, which may therefore fail for want of a sender. */
void rd_hurry(rd_op *op, bool for_good);
/* RD_PAUSED at the deadline or after a signal. RD_CALLBACK if rd_has_callbacks. It takes the lock
 * itself. */
enum rd_outcome rd_wait(rd_engine *engine, const rd_goal *goal);
/* The same under the lock. With no goal, the caller is the background thread. */
enum rd_outcome rd_progress_until(rd_engine *engine, const rd_goal *goal);
bool rd_reached(rd_engine *engine, const rd_goal *goal);

/* ---- background.c */

/* Unlocks, leaving an operation that was just launched to the background thread. */
void rd_hand_over(rd_op *op);
/* The background thread's work. RD_REACHED once rd_stop_serving was called. These two take the
 * lock themselves. */
enum rd_outcome rd_serve(rd_engine *engine);
void rd_stop_serving(rd_engine *engine);

#endif
