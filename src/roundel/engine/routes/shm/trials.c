/* Choose between pulling and streaming by timing both. The better way depends on the processor and
 * on where the two ranks happen to run. It changes no result.
 *
 * Streaming needs both ranks on a core at the same time. So crowded ranks choose between leaving a
 * message for the kernel to copy, and staging it in the multicast buffer. */
#include "route.h"

enum {
    TRIAL = 3, /* calls each way */
    FIRST_TRIALS = 3,
    AT_FIRST_EVERY = 16,
    TRIALS_EVERY = 128,
    SETTLED_TRIALS_EVERY = 1024, /* while the way in use wins beyond doubt */
    ENOUGH_WINS = 2,             /* since one trial may be wrong */
};
enum example { NO_EXAMPLE, USUAL_WAY, OTHER_WAY };
static const float CLEARLY = 0.95f, BEYOND_DOUBT = 0.6f;

static rd_experience *experience_of(const rd_op *op, enum rd_traffic_kind kind)
{
    return &op->experience[63 - __builtin_clzll(op->bytes | 1)][kind];
}

/* Sends start before receives, so one for the same peer is under way by now. */
static enum rd_traffic_kind kind_of(const rd_link *link, bool from_heap)
{
    bool is_alone = link->expected == 1 && rd_list_empty(&link->streaming);
    return from_heap ? RD_FROM_HEAP : is_alone ? RD_ONE_WAY : RD_BOTH_WAYS;
}

/* What a crowded call costs is its work. Its length depends more on who ran first. */
static int64_t clock_for(const rd_engine *engine)
{
    return rd_is_crowded(&engine->backoff) ? rd_time_on_cores() : rd_now();
}

static bool is_unusual(const rd_experience *experience) { return experience->wins >= ENOUGH_WINS; }

/* Two ranks that choose differently get the worst of both ways, so the higher follows the lower.
 * The announcement orders this store before the load in `choose`. */
void rd_shm_set_example(const rd_task *task, bool from_heap)
{
    rd_counters *counters = rd_shm_peer_of(task->link)->sent;
    if (!counters || !task->op->experience || task->link->rank < task->link->engine->rank)
        return;
    const rd_experience *experience =
        experience_of(task->op, from_heap ? RD_FROM_HEAP : RD_BOTH_WAYS);
    enum example example = experience->count ? USUAL_WAY + is_unusual(experience) : NO_EXAMPLE;
    atomic_store_explicit(&counters->example, example, memory_order_relaxed);
}

static void judge(rd_experience *experience)
{
    float usual = experience->best[false], other = experience->best[true];
    bool was_unusual = is_unusual(experience);
    if (other && other < BEYOND_DOUBT * usual)
        experience->wins = ENOUGH_WINS + was_unusual;
    else if (other && other < CLEARLY * usual)
        experience->wins += experience->wins <= ENOUGH_WINS;
    else if (usual && usual < BEYOND_DOUBT * other)
        experience->wins = 0;
    else if (!other || other >= usual)
        experience->wins -= experience->wins > 0;
    bool unusual = is_unusual(experience);
    experience->settled = /* which takes a trial that confirms the way in use */
        unusual == was_unusual && usual && other &&
        experience->best[unusual] < BEYOND_DOUBT * experience->best[!unusual];
    experience->best[false] = experience->best[true] = 0;
}

/* The usual way is to read a heap and to stream anything else, or if crowded not to stage. Now and
 * then a trial runs a few calls the other way, and as many the usual way. Ranks that make the same
 * calls hold their trials together, which is the only fair test. */
static void choose(rd_op *op, const rd_link *link, enum rd_traffic_kind kind)
{
    const rd_counters *counters = rd_shm_peer_of(link)->received;
    rd_experience *experience = experience_of(op, kind);
    uint32_t count = experience->count++;
    uint32_t turn = count % (experience->settled                     ? SETTLED_TRIALS_EVERY
                             : count < FIRST_TRIALS * AT_FIRST_EVERY ? AT_FIRST_EVERY
                                                                     : TRIALS_EVERY);
    if (turn == 2 * TRIAL)
        judge(experience);
    bool trial = turn < 2 * TRIAL;
    /* Pairs with the store in rd_shm_set_example. */
    enum example example = kind == RD_ONE_WAY
                               ? NO_EXAMPLE
                               : atomic_load_explicit(&counters->example, memory_order_relaxed);
    op->pull.unusual = trial     ? turn >= TRIAL
                       : example ? example == OTHER_WAY
                                 : is_unusual(experience);
    /* After a change of way, the first call pays for fresh pages and cold lines. */
    op->pull.timed_from = trial && turn % TRIAL ? clock_for(link->engine) : 0;
    op->pull.kind = kind;
    op->pull.route = link->route;
    op->pull.fresh_payloads = rd_shm_of(link)->fresh_payloads;
    op->pull.has_chosen = true;
}

bool rd_shm_prefers_pull(const rd_task *task, bool from_heap)
{
    const rd_engine *engine = task->link->engine;
    enum rd_way forced = rd_shm_of(task->link)->forced;
    if (forced)
        return forced == RD_PULLS || forced == RD_STAGES;
    rd_op *op = task->op;
    if (rd_is_crowded(&engine->backoff) || !op->experience)
        return true;
    if (!op->pull.has_chosen)
        choose(op, task->link, kind_of(task->link, from_heap));
    if (engine->backoff.shares_core || engine->threads.serving) {
        op->pull.timed_from = 0;
        return true;
    }
    /* A choice covers one kind of memory. */
    bool usual = !op->pull.unusual || from_heap != (op->pull.kind == RD_FROM_HEAP);
    return usual ? from_heap : !from_heap;
}

/* Among many ranks, the buffers would add up to too much memory. */
bool rd_shm_prefers_staging(const rd_task *task)
{
    const rd_link *link = task->link;
    enum rd_way forced = rd_shm_of(link)->forced;
    if (forced)
        return forced == RD_STAGES;
    rd_op *op = task->op;
    if (!rd_is_crowded(&link->engine->backoff) || link->engine->traffic.sparse || !op->experience ||
        op->flags & RD_BACKGROUND)
        return false;
    if (!op->pull.has_chosen)
        choose(op, link, RD_ONE_WAY); /* which is for each rank to decide alone */
    return op->pull.unusual;
}

/* Delays only ever add time, so the fastest call counts. A ring's first lap takes several calls,
 * and each of those pays for page faults. */
void rd_shm_learn(rd_op *op)
{
    const rd_shm *shm = (rd_shm *)op->pull.route;
    if (op->pull.fresh_payloads != shm->fresh_payloads)
        return;
    float *best = &experience_of(op, op->pull.kind)->best[op->pull.unusual];
    float cost = (float)(clock_for(shm->engine) - op->pull.timed_from) / (float)(op->bytes | 1);
    if (!*best || cost < *best)
        *best = cost;
}
