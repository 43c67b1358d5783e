/* The engine's lock. Releasing it wakes whoever has been given something to do. */
#include "engine.h"

void rd_lock(rd_engine *engine)
{
    rd_lock_state *lock = &engine->lock;
    if (pthread_mutex_trylock(&lock->mutex) != 0) {
        atomic_fetch_add(&lock->contenders, 1); /* both pair with the load in step_aside */
        pthread_mutex_lock(&lock->mutex);
        atomic_fetch_sub(&lock->contenders, 1);
    }
    lock->activity = engine->activity;
}

bool rd_has_background_work(rd_engine *engine)
{
    return engine->ops.background_count || !rd_list_empty(&engine->ops.ended) ||
           rd_has_backlog(engine);
}

/* Whatever happened may be what another of our threads sleeps for. Such a thread counted itself
 * while it held the lock, so the relaxed load sees it. */
void rd_unlock(rd_engine *engine)
{
    rd_threads *threads = &engine->threads;
    rd_wake_peers(engine);
    bool ring = engine->activity != engine->lock.activity &&
                atomic_load_explicit(&engine->status->sleepers, memory_order_relaxed);
    bool unpark = threads->parked && !threads->waiters && rd_has_background_work(engine);
    threads->parked &= !unpark;
    pthread_mutex_unlock(&engine->lock.mutex);
    if (ring)
        rd_ring_doorbell(engine->status);
    if (unpark)
        rd_nudge(engine);
}

void rd_nudge(rd_engine *engine)
{
    atomic_fetch_add(&engine->threads.nudges, 1); /* pairs with the loads in rd_serve */
    rd_wake(&engine->threads.nudges);
}
