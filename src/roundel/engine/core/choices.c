/* Two choices that are made by measuring, because the better way depends on the processor and on
 * where the two ranks happen to run. Neither changes a result. */
#include "cursor.h"

enum {
    SAMPLE = 8 << 10,
    SAMPLE_EVERY = 16,
    MOST_VOTES = 2,
    FIRST_TRIALS = 8,
    TRIAL_EVERY = 64,
};

static void fill(rd_cursor *cursor, char *into, size_t count, bool past_cache)
{
    for (size_t run; count; into += run, count -= run) {
        run = rd_cursor_run(cursor, count);
        const char *from = rd_cursor_take(cursor, run);
        if (run < RD_LONG_COPY)
            memcpy(into, from, run);
        else
            (past_cache ? rd_copy_past_cache : rd_copy_to_peer)(into, from, run);
    }
}

static int64_t time_to_fill(rd_cursor *cursor, char *into, size_t count, bool past_cache)
{
    int64_t began = rd_now();
    fill(cursor, into, count, past_cache);
    rd_fence(); /* so that the stores have really been made */
    return rd_now() - began;
}

/* A ring's lines are in the reader's cache. Where the two cores share no cache, claiming each
 * line and then handing it back takes twice as long as a trip through memory. */
void rd_fill_ring(rd_link *link, rd_cursor *cursor, char *into, size_t count)
{
    if (link->fills++ % SAMPLE_EVERY == 0) {
        size_t sample = rd_min(SAMPLE, count / 128 * 64);
        int64_t cached = time_to_fill(cursor, into, sample, false);
        int64_t past = time_to_fill(cursor, into + sample, sample, true);
        int vote = cached > past ? 1 : -1;
        if (link->votes * vote < MOST_VOTES)
            link->votes += vote;
        into += 2 * sample;
        count -= 2 * sample;
    }
    fill(cursor, into, count, link->votes > 0);
}

static rd_experience *experience_of(const rd_op *op)
{
    return &op->experience[63 - __builtin_clzll(op->bytes | 1)];
}

/* Use the way that has been faster for this kind of call, and try the other now and then. Ranks
 * that make the same calls count alike, so they try together, which is the only fair trial. */
bool rd_prefers_pull(rd_op *op)
{
    const rd_engine *engine = op->context->engine;
    /* Streaming needs both ranks on a core at the same time. */
    if (engine->crowded || engine->cramped || engine->serving || !op->experience) {
        op->chose_at = 0;
        return true;
    }
    if (!op->chose_at) {
        rd_experience *experience = experience_of(op);
        uint32_t count = experience->count++;
        /* A near tie goes to pulling, so that two ranks rarely choose differently. */
        bool faster = experience->cost[true] < 1.08f * experience->cost[false];
        bool trial = count % TRIAL_EVERY >= TRIAL_EVERY - 2;
        op->pulls = count < FIRST_TRIALS ? count % 2 : faster != trial;
        op->chose_at = rd_now();
    }
    return op->pulls;
}

/* The first calls also pay for fresh pages, so of those the fastest counts. After them it is a
 * running mean, in which no single delay weighs much. */
void rd_learn(rd_op *op)
{
    rd_experience *experience = experience_of(op);
    float *known = &experience->cost[op->pulls];
    float cost = (float)(rd_now() - op->chose_at) / (float)(op->bytes | 1);
    if (experience->count > FIRST_TRIALS && *known)
        *known += ((cost < 1.5f * *known ? cost : 1.5f * *known) - *known) / 4;
    else if (!*known || cost < *known)
        *known = cost;
    op->chose_at = 0;
}
