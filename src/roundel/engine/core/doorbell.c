/* Wake the peers that sleep. */
#include "engine.h"

void rd_ring_doorbell(rd_status_block *status)
{
    atomic_fetch_add(&status->doorbell, 1); /* pairs with the load in sleep_on_doorbell */
    rd_wake(&status->doorbell);
}

void rd_wake_later(rd_link *link)
{
    rd_traffic *traffic = &link->engine->traffic;
    if (!link->must_wake) {
        link->must_wake = true;
        traffic->to_wake[traffic->wake_count++] = link;
    }
}

/* A peer that is about to sleep counts itself in `sleepers` and then polls. We write and then
 * read `sleepers`. With a fence on each side, at least one of us sees the other. */
void rd_wake_peers(rd_engine *engine)
{
    rd_traffic *traffic = &engine->traffic;
    if (!traffic->wake_count)
        return;
    rd_fence(); /* pairs with the one in sleep_on_doorbell, and orders both loads below */
    while (traffic->wake_count) {
        rd_link *link = traffic->to_wake[--traffic->wake_count];
        rd_status_block *status = link->status;
        bool wanted =
            link->has_news || atomic_load_explicit(&status->starved, memory_order_relaxed);
        link->must_wake = link->has_news = false;
        if (wanted && atomic_load_explicit(&status->sleepers, memory_order_relaxed))
            rd_ring_doorbell(status);
    }
}
