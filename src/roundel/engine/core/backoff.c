/* Choose between spinning, yielding and sleeping. */
#include "backoff.h"

#include <sched.h>

#include "engine.h"

enum {
    MICROSECOND = 1000,
    COMPANION_AFTER = 2 * MICROSECOND,
    SPIN_FOR = 100 * MICROSECOND,
    YIELD_FOR = 2000 * MICROSECOND,
    SELECTIVE_FOR = 1000 * MICROSECOND,
    LONGEST_NETWORK_SLEEP = 2000 * MICROSECOND,
    LONG_YIELD = 1000 * MICROSECOND,
    TURN = 50 * MICROSECOND, /* on a core, for a rank in a short call with a cold cache */
    NO_YIELD_FOR = 50000 * MICROSECOND,
    LONG_YIELD_PENALTY = 4, /* a short one takes 1 off */
    MOST_PENALTY = 24 * LONG_YIELD_PENALTY,
};

/* A yield lasts until the other ranks on the core have had their turn. Among hundreds, that alone
 * would use up the times above, and waking the sleepers would make each round longer still. */
static int64_t round_of_turns(const rd_backoff_state *state)
{
    return (int64_t)rd_min((size_t)(state->ranks_per_core - 1) * TURN, RD_TICK / 4);
}

/* ---- Spinning */

/* Even with cores to spare, the kernel may put two ranks on one. Spinning then only keeps the
 * peer from running. Relaxed: a stale core costs time and nothing else. */
static bool shares_core(rd_engine *engine)
{
    int32_t core = rd_core() + 1;
    if (atomic_load_explicit(&engine->status->core, memory_order_relaxed) != core)
        atomic_store_explicit(&engine->status->core, core, memory_order_relaxed);
    RD_EACH_ACTIVE(link, engine)
    if (link->expected && link->status && link->rank != engine->rank &&
        atomic_load_explicit(&link->status->core, memory_order_relaxed) == core)
        return true;
    return false;
}

rd_backoff rd_backoff_begin(rd_engine *engine, const rd_goal *goal)
{
    if (goal && !rd_is_crowded(&engine->backoff))
        engine->backoff.shares_core = shares_core(engine);
    int64_t now = rd_now();
    return (rd_backoff){
        .now = now,
        .deadline = goal ? goal->deadline : INT64_MAX,
        .busy_at = goal && goal->patient ? now - RD_TICK : now,
        .spin_for = rd_may_spin(engine) ? SPIN_FOR : 0,
        .round = round_of_turns(&engine->backoff),
        .activity = engine->activity,
        .background = !goal,
        .selective = !rd_may_spin(engine),
        /* In a long operation our own peers hold the core. A network could not wake us. */
        .times_yields =
            goal && goal->count && goal->ops[0]->bytes <= RD_SHORT_OPERATION && !engine->network,
    };
}

static int64_t idle_time(const rd_backoff *wait) { return wait->now - wait->busy_at; }

enum rd_poll_mode rd_backoff_mode(rd_backoff *wait)
{
    bool has_time = wait->now < wait->deadline;
    wait->selective &= has_time && idle_time(wait) < SELECTIVE_FOR + wait->round;
    if (has_time && idle_time(wait) < wait->spin_for)
        return RD_SPINNING;
    return wait->selective ? RD_SELECTIVE : RD_THOROUGH;
}

/* The library may call back into the program, and so into the engine. */
void rd_poll_companion(rd_engine *engine, const rd_backoff *wait)
{
    rd_companion companion = engine->companion;
    if (!companion.poll || wait->background || wait->activity != engine->activity ||
        idle_time(wait) < COMPANION_AFTER)
        return;
    engine->companion.callers++;
    rd_unlock(engine);
    companion.poll(companion.state);
    rd_lock(engine);
    engine->companion.callers--;
}

/* ---- Yielding */

/* Lets the other threads in. The lock is not fair, so it would otherwise come straight back. */
static void step_aside(rd_engine *engine, bool yield)
{
    rd_unlock(engine);
    if (yield)
        sched_yield();
    /* Pairs with the changes in rd_lock. */
    for (int tries = 0; tries < 100 && atomic_load(&engine->lock.contenders); tries++)
        sched_yield();
    rd_lock(engine);
}

/* A program that computes keeps the core for a whole time slice after a yield, but has to give it
 * up for a thread that wakes. So sleep instead for a while, once long yields have become common. */
static void time_yield(rd_backoff_state *state, const rd_backoff *wait)
{
    int64_t now = rd_now();
    if (now - wait->now <= LONG_YIELD + wait->round) {
        state->yield_penalty -= state->yield_penalty > 0;
    } else if ((state->yield_penalty += LONG_YIELD_PENALTY) >= MOST_PENALTY) {
        state->yield_penalty = MOST_PENALTY - 2 * LONG_YIELD_PENALTY;
        state->no_yield_until = now + NO_YIELD_FOR;
    }
}

/* ---- Sleeping */

/* The background thread goes from spinning straight to sleep, and leaves the core to the caller.
 * Likewise any thread leaves it to a network's own. */
static bool should_sleep(const rd_engine *engine, const rd_backoff *wait)
{
    if (engine->network && wait->now < engine->network->urgent_until)
        return false;
    bool skips_yields = wait->background || (engine->network && engine->network->has_threads) ||
                        (wait->times_yields && wait->now < engine->backoff.no_yield_until);
    if (engine->companion.restless && !skips_yields)
        return false;
    return idle_time(wait) >= (skips_yields ? wait->spin_for : YIELD_FOR + 2 * wait->round);
}

/* A polled network or a companion can't ring the doorbell, so sleeps are short, and grow with the
 * wait. */
static int64_t sleep_length(const rd_engine *engine, const rd_backoff *wait)
{
    int64_t most = RD_TICK, left = wait->deadline - wait->now, part = idle_time(wait) / 16;
    if ((engine->network && !engine->network->has_threads) ||
        (engine->companion.poll && !wait->background))
        most = part < LONGEST_NETWORK_SLEEP ? part : LONGEST_NETWORK_SLEEP;
    return most < left ? most : left;
}

/* Sleeps until a peer or another thread has news. False if a signal came. */
static bool sleep_on_doorbell(rd_engine *engine, int64_t nanoseconds)
{
    rd_status_block *status = engine->status;
    uint32_t seen = atomic_load(&status->doorbell); /* pairs with rd_ring_doorbell */
    uint64_t activity = engine->activity;
    bool starved = engine->traffic.backlogged, undisturbed = true;
    /* Both counts, and the fence, pair with the fence and the loads in rd_wake_peers. */
    atomic_fetch_add(&status->starved, starved);
    atomic_fetch_add(&status->sleepers, 1);
    rd_fence();
    rd_progress(engine, true);
    if (activity == engine->activity && starved >= engine->traffic.backlogged) {
        pthread_mutex_unlock(&engine->lock.mutex);
        undisturbed = rd_sleep(&status->doorbell, seen, nanoseconds);
        rd_lock(engine);
    }
    atomic_fetch_sub(&status->sleepers, 1);
    atomic_fetch_sub(&status->starved, starved);
    return undisturbed;
}

bool rd_back_off(rd_engine *engine, rd_backoff *wait)
{
    if (wait->activity != engine->activity) {
        wait->activity = engine->activity;
        wait->busy_at = wait->now;
        step_aside(engine, false);
        return true;
    }
    if (should_sleep(engine, wait))
        return sleep_on_doorbell(engine, sleep_length(engine, wait));
    bool yield = idle_time(wait) >= wait->spin_for;
    step_aside(engine, yield);
    if (yield && wait->times_yields)
        time_yield(&engine->backoff, wait);
    return true;
}
