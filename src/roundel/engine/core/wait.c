/* How threads share an engine, and how they wait: spin briefly, then yield, then sleep.
 *
 * Any thread that waits drives every operation. When none does, the background thread takes
 * over. Waking that thread would cost more than a short operation, so it looks in by itself every
 * millisecond for as long as operations keep being left to it, and is parked otherwise. */
#include <sched.h>

#include "engine.h"

enum {
    MICROSECOND = 1000,
    SPIN_FOR = 100 * MICROSECOND,
    YIELD_FOR = 2000 * MICROSECOND,
    CHOOSY_FOR = 1000 * MICROSECOND,
    LONG_YIELD = 1000 * MICROSECOND,
    WARY_FOR = 50000 * MICROSECOND,
    WEIGHT_OF_LONG_YIELD = 4, /* against a short one */
    MOST_DOUBT = 24 * WEIGHT_OF_LONG_YIELD,
    NAP = 1000 * MICROSECOND,
    NAPS_BEFORE_PARKING = 20,
    POLLS_IN_A_HURRY = 256,
    POLLS_PER_LOCK = 32,
    SHORT_OPERATION = 256 << 10,
};

void rd_lock(rd_engine *engine)
{
    if (pthread_mutex_trylock(&engine->lock) != 0) {
        atomic_fetch_add(&engine->contenders, 1);
        pthread_mutex_lock(&engine->lock);
        atomic_fetch_sub(&engine->contenders, 1);
    }
    engine->activity_at_lock = engine->activity;
}

void rd_ring_bell(rd_beacon *beacon)
{
    atomic_fetch_add(&beacon->bell, 1); /* pairs with the load in doze() */
    rd_wake(&beacon->bell);
}

static bool has_duties(rd_engine *engine)
{
    return engine->background_count || !rd_list_empty(&engine->ended) || rd_has_backlog(engine);
}

/* Whatever happened may be what another of our threads sleeps for. Such a thread counted itself
 * while it held the lock, so the relaxed load sees it. */
void rd_unlock(rd_engine *engine)
{
    rd_wake_peers(engine);
    bool ring = engine->activity != engine->activity_at_lock &&
                atomic_load_explicit(&engine->beacon->sleepers, memory_order_relaxed);
    bool unpark = engine->parked && !engine->attendants && has_duties(engine);
    engine->parked &= !unpark;
    pthread_mutex_unlock(&engine->lock);
    if (ring)
        rd_ring_bell(engine->beacon);
    if (unpark)
        rd_nudge(engine);
}

void rd_nudge(rd_engine *engine)
{
    atomic_fetch_add(&engine->nudge, 1); /* pairs with the load in rd_serve */
    rd_wake(&engine->nudge);
}

void rd_hand_over(rd_op *op)
{
    rd_engine *engine = op->context->engine;
    engine->handed++;
    bool nudge = op->bytes >= SHORT_OPERATION && !engine->parked;
    rd_unlock(engine);
    if (nudge)
        rd_nudge(engine);
}

void rd_hurry(rd_op *op, bool for_good)
{
    rd_engine *engine = op->context->engine;
    if (for_good && !op->program) {
        op->flags |= RD_AWAITED;
        if (op->context->leavers || engine->departed)
            rd_check_peers(op);
    }
    engine->visits++;
    if (op->bytes > SHORT_OPERATION)
        return;
    int polls = engine->crowded || engine->cramped ? 1 : POLLS_IN_A_HURRY;
    while (polls-- && rd_op_running(op)) {
        if (!rd_list_empty(&engine->pulls) || !rd_list_empty(&engine->labours) ||
            !rd_list_empty(&engine->callbacks))
            return;
        rd_progress(engine, false);
    }
}

static bool reached(rd_engine *engine, const rd_goal *goal)
{
    if (!goal)
        return engine->attendants || engine->stopping || !has_duties(engine);
    if (!goal->count)
        return engine->departed == engine->size - 1 && !has_duties(engine);
    for (size_t i = 0; i < goal->count; i++)
        if (!rd_op_running(goal->ops[i]))
            return true;
    return false;
}

/* Lets the other threads in. The lock is not fair, so it would otherwise come straight back. */
static void step_aside(rd_engine *engine, bool yield)
{
    rd_unlock(engine);
    if (yield)
        sched_yield();
    for (int tries = 0; tries < 100 && atomic_load(&engine->contenders); tries++)
        sched_yield();
    rd_lock(engine);
}

/* A program that computes keeps the core for a whole time slice after a yield, but has to give it
 * up for a thread that wakes. So sleep instead for a while, once long yields have become common. */
static void judge_yield(rd_engine *engine, int64_t began)
{
    int64_t now = rd_now();
    if (now - began <= LONG_YIELD) {
        engine->doubt -= engine->doubt > 0;
    } else if ((engine->doubt += WEIGHT_OF_LONG_YIELD) >= MOST_DOUBT) {
        engine->doubt = MOST_DOUBT - 2 * WEIGHT_OF_LONG_YIELD;
        engine->wary_until = now + WARY_FOR;
    }
}

/* Sleeps until a peer or another thread has news. False if a signal came. */
static bool doze(rd_engine *engine, int64_t nanoseconds)
{
    rd_beacon *beacon = engine->beacon;
    uint32_t seen = atomic_load(&beacon->bell);
    uint64_t activity = engine->activity;
    bool starved = engine->backlogged, undisturbed = true;
    atomic_fetch_add(&beacon->starved, starved);
    atomic_fetch_add(&beacon->sleepers, 1);
    rd_fence(); /* pairs with the one in rd_wake_peers */
    rd_progress(engine, true);
    if (activity == engine->activity && starved >= engine->backlogged) {
        pthread_mutex_unlock(&engine->lock);
        undisturbed = rd_sleep(&beacon->bell, seen, nanoseconds);
        rd_lock(engine);
    }
    atomic_fetch_sub(&beacon->sleepers, 1);
    atomic_fetch_sub(&beacon->starved, starved);
    return undisturbed;
}

/* A route can't ring the bell, so its sleeps are short, and grow with the wait. */
static int64_t sleep_length(const rd_engine *engine, int64_t idle, int64_t left)
{
    int64_t most = !engine->route ? RD_TICK : idle / 16 < 2 * NAP ? idle / 16 : 2 * NAP;
    return most < left ? most : left;
}

static void poll_a_while(rd_engine *engine, const rd_goal *goal, bool spinning, bool thorough)
{
    uint64_t activity = engine->activity;
    for (int polls = spinning ? POLLS_PER_LOCK : 1; polls--; rd_relax()) {
        rd_progress(engine, thorough);
        if (activity != engine->activity || reached(engine, goal))
            return;
    }
}

/* Even with cores to spare, the kernel may put two ranks on one. Spinning then only keeps the
 * peer from running. Relaxed: a stale core costs time and nothing else. */
static bool shares_core(rd_engine *engine)
{
    int32_t core = rd_core() + 1;
    if (atomic_load_explicit(&engine->beacon->core, memory_order_relaxed) != core)
        atomic_store_explicit(&engine->beacon->core, core, memory_order_relaxed);
    for (rd_link *link = engine->links; link < engine->links + engine->size; link++)
        if (link->expected && link->beacon && link->rank != engine->rank &&
            atomic_load_explicit(&link->beacon->core, memory_order_relaxed) == core)
            return true;
    return false;
}

/* With no goal, this is the background thread. It spins only, and leaves the core to the caller. */
static enum rd_outcome drive(rd_engine *engine, const rd_goal *goal)
{
    if (goal && !engine->crowded)
        engine->cramped = shares_core(engine);
    int64_t spin_for = engine->crowded || engine->cramped ? 0 : SPIN_FOR;
    /* Even a wait that can't spin first leaves packets that nobody awaits. See rd_link_poll. */
    bool choosy = !spin_for;
    /* In a long operation our own peers hold the core. With a route, nothing would wake us. */
    bool judges = goal && goal->count && goal->ops[0]->bytes <= SHORT_OPERATION && !engine->route;
    int64_t deadline = goal ? goal->deadline : INT64_MAX, now = rd_now();
    int64_t busy_at = goal && goal->patient ? now - RD_TICK : now;
    for (uint64_t activity = engine->activity;;) {
        engine->serving = !goal;
        bool spinning = now - busy_at < spin_for && now < deadline;
        choosy &= now - busy_at < CHOOSY_FOR && now < deadline;
        poll_a_while(engine, goal, spinning, !spinning && !choosy);
        engine->serving = false;
        if (reached(engine, goal))
            return RD_REACHED;
        if (rd_has_callbacks(engine))
            return RD_CALLBACK;
        rd_watch(engine, now = rd_now(), goal && !goal->count);
        if (reached(engine, goal))
            return RD_REACHED;
        if (now >= deadline)
            return RD_PAUSED;
        bool busy = activity != engine->activity;
        activity = engine->activity;
        if (busy)
            busy_at = now;
        int64_t idle = now - busy_at;
        int64_t yield_for = !goal || (judges && now < engine->wary_until) ? spin_for : YIELD_FOR;
        if (busy || idle < yield_for || (engine->route && now < engine->route->urgent_until)) {
            bool yield = !busy && idle >= spin_for;
            step_aside(engine, yield);
            if (yield && judges)
                judge_yield(engine, now);
        } else if (!doze(engine, sleep_length(engine, idle, deadline - now)) && goal) {
            return RD_PAUSED;
        }
    }
}

enum rd_outcome rd_wait(rd_engine *engine, const rd_goal *goal)
{
    rd_lock(engine);
    engine->attendants++;
    enum rd_outcome outcome = drive(engine, goal);
    engine->attendants--;
    engine->visits++;
    rd_unlock(engine);
    return outcome;
}

/* `visits` counts waits. While it moves, the caller is looking after its operations itself. */
enum rd_outcome rd_serve(rd_engine *engine)
{
    enum rd_outcome outcome = RD_REACHED;
    rd_defer_to_others();
    rd_lock(engine);
    uint32_t visits = engine->visits, handed = engine->handed, nudge = atomic_load(&engine->nudge);
    for (int naps = 0; !engine->stopping;) {
        uint32_t nudged = atomic_load(&engine->nudge);
        if ((visits == engine->visits || nudged != nudge) && !reached(engine, NULL) &&
            (outcome = drive(engine, NULL)) == RD_CALLBACK)
            break;
        naps = handed == engine->handed ? naps + 1 : 0;
        visits = engine->visits;
        handed = engine->handed;
        nudge = nudged;
        bool park = engine->parked = naps > NAPS_BEFORE_PARKING && reached(engine, NULL);
        if (engine->stopping)
            break;
        rd_unlock(engine);
        rd_sleep(&engine->nudge, nudge, park ? -1 : NAP);
        rd_lock(engine);
        naps = park ? 0 : naps;
    }
    engine->parked = false;
    rd_unlock(engine);
    return outcome;
}

void rd_stop_serving(rd_engine *engine)
{
    rd_lock(engine);
    engine->stopping = true;
    engine->activity++;
    rd_unlock(engine);
    rd_nudge(engine);
}
