/* What a waiting thread does between its polls: spin briefly, then yield, then sleep. */
#ifndef RD_BACKOFF_H
#define RD_BACKOFF_H

#include "wait.h"

/* One thread's wait. Times are in nanoseconds. */
typedef struct {
    int64_t now, deadline;
    int64_t busy_at; /* when something last happened */
    int64_t spin_for;
    int64_t round;     /* how long a yield may take though nothing is amiss */
    uint64_t activity; /* the engine's, at that time */
    bool background;
    bool selective;    /* it can't spin, but still leaves the packets that nobody awaits */
    bool times_yields; /* and so finds out whether another program holds the core */
} rd_backoff;

static inline bool rd_may_spin(const rd_engine *engine)
{
    return !rd_is_crowded(&engine->backoff) && !engine->backoff.shares_core;
}

enum rd_poll_mode { RD_SPINNING, RD_SELECTIVE, RD_THOROUGH };

rd_backoff rd_backoff_begin(rd_engine *engine, const rd_goal *goal);
enum rd_poll_mode rd_backoff_mode(rd_backoff *wait);
/* Keeps the engine's companion moving, once the wait has been idle for a moment. */
void rd_poll_companion(rd_engine *engine, const rd_backoff *wait);
/* Gives up the lock for as long as suits the wait so far. False if a signal came. */
bool rd_back_off(rd_engine *engine, rd_backoff *wait);

#endif
