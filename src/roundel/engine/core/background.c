/* The background thread, which makes progress while no caller does.
 *
 * Waking it would cost more than a short operation. So it looks in by itself every millisecond for
 * as long as operations keep being left to it, and is parked otherwise. */
#include "engine.h"

enum { NAP = 1000 * 1000 /* nanoseconds */, NAPS_BEFORE_PARKING = 20 };

void rd_hand_over(rd_op *op)
{
    rd_engine *engine = op->context->engine;
    engine->threads.handovers++;
    bool nudge = op->bytes >= RD_SHORT_OPERATION && !engine->threads.parked;
    rd_unlock(engine);
    if (nudge)
        rd_nudge(engine);
}

/* While `waits` moves, the caller is looking after its operations itself. The loads of `nudges`
 * pair with rd_nudge. */
enum rd_outcome rd_serve(rd_engine *engine)
{
    rd_threads *threads = &engine->threads;
    enum rd_outcome outcome = RD_REACHED;
    rd_defer_to_others();
    rd_lock(engine);
    uint32_t waits = threads->waits, handovers = threads->handovers;
    uint32_t seen = atomic_load(&threads->nudges);
    for (int naps = 0; !threads->stopping;) {
        uint32_t nudges = atomic_load(&threads->nudges);
        if ((waits == threads->waits || nudges != seen) && !rd_reached(engine, NULL) &&
            (outcome = rd_progress_until(engine, NULL)) == RD_CALLBACK)
            break;
        naps = handovers == threads->handovers ? naps + 1 : 0;
        waits = threads->waits;
        handovers = threads->handovers;
        seen = nudges;
        bool park = threads->parked = naps > NAPS_BEFORE_PARKING && rd_reached(engine, NULL);
        if (threads->stopping)
            break;
        rd_unlock(engine);
        rd_sleep(&threads->nudges, seen, park ? -1 : NAP);
        rd_lock(engine);
        naps = park ? 0 : naps;
    }
    threads->parked = false;
    rd_unlock(engine);
    return outcome;
}

void rd_stop_serving(rd_engine *engine)
{
    rd_lock(engine);
    engine->threads.stopping = true;
    engine->activity++;
    rd_unlock(engine);
    rd_nudge(engine);
}
