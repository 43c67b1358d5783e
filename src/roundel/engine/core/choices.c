/* Two choices that are made by measuring, because the better way depends on the processor and on
 * where the two ranks happen to run. Neither changes a result. */
#include "engine.h"

enum {
    WORTH_A_CHOICE = 4 << 10,
    SAMPLE = 8 << 10,
    SAMPLE_EVERY = 16,
    MOST_VOTES = 2,
    TRIAL = 3, /* calls each way */
    FIRST_TRIALS = 3,
    AT_FIRST_EVERY = 16,
    TRIALS_EVERY = 128,
    /* One trial may be wrong, and two ranks that choose differently get the worst of both ways. */
    ENOUGH_WINS = 2,
};
static const float CLEARLY = 0.9f;

static void fill(rd_cursor *cursor, char *into, size_t count, bool past_cache)
{
    for (size_t run; count; into += run, count -= run) {
        run = rd_cursor_span(cursor, count);
        if (run < RD_LONG_COPY || cursor->piece->layout)
            rd_cursor_gather(cursor, into, run);
        else
            (past_cache ? rd_copy_past_cache : rd_copy_to_peer)(into, rd_cursor_take(cursor, run),
                                                                run);
    }
}

static int64_t time_to_fill(rd_cursor *cursor, char *into, size_t count, bool past_cache)
{
    int64_t began = rd_now();
    fill(cursor, into, count, past_cache);
    rd_fence(); /* so that the stores have really been made */
    return rd_now() - began;
}

/* These lines are in the reader's cache. Where the two cores share no cache, claiming each
 * line and then handing it back takes twice as long as a trip through memory. */
static void fill_cold(rd_link *link, rd_cursor *cursor, char *into, size_t count)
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

void rd_fill(rd_link *link, rd_cursor *cursor, char *into, size_t count)
{
    size_t warm = link->shuttles.count ? rd_shuttle_warmth(&link->shuttles) : 0;
    size_t cold = link->place >= 0 && count >= warm + WORTH_A_CHOICE ? count - warm : 0;
    rd_cursor_gather(cursor, into, count - cold);
    if (cold)
        fill_cold(link, cursor, into + warm, cold);
}

static rd_experience *experience_of(const rd_op *op)
{
    return &op->experience[63 - __builtin_clzll(op->bytes | 1)][op->reads_heap];
}

/* The usual way is to read a heap and to stream anything else. Now and then a trial runs a few
 * calls the other way, and as many the usual way. Ranks that make the same calls hold their trials
 * together, which is the only fair test. */
static void choose(rd_op *op)
{
    rd_experience *experience = experience_of(op);
    uint32_t count = experience->count++;
    uint32_t turn = count % (count < FIRST_TRIALS * AT_FIRST_EVERY ? AT_FIRST_EVERY : TRIALS_EVERY);
    if (turn == 2 * TRIAL) {
        const float *best = experience->best;
        if (best[true] && best[true] < CLEARLY * best[false])
            experience->wins += experience->wins <= ENOUGH_WINS;
        else
            experience->wins -= experience->wins > 0;
        experience->best[false] = experience->best[true] = 0;
    }
    bool trial = turn < 2 * TRIAL;
    op->unusual = trial ? turn >= TRIAL : experience->wins >= ENOUGH_WINS;
    /* After a change of way, the first call pays for fresh pages and cold lines. */
    op->timed_from = trial && turn % TRIAL ? rd_now() : 0;
    op->has_chosen = true;
}

bool rd_prefers_pull(rd_op *op, bool from_heap)
{
    const rd_engine *engine = op->context->engine;
    if (!op->has_chosen && op->experience) {
        op->reads_heap = from_heap;
        choose(op);
    }
    /* Streaming needs both ranks on a core at the same time. */
    if (engine->crowded || engine->cramped || engine->serving || !op->experience) {
        op->timed_from = 0;
        return true;
    }
    bool usual = !op->unusual || from_heap != op->reads_heap; /* a choice covers one kind */
    return usual ? from_heap : !from_heap;
}

/* Delays only ever add time, so the fastest call counts. */
void rd_learn(rd_op *op)
{
    float *best = &experience_of(op)->best[op->unusual];
    float cost = (float)(rd_now() - op->timed_from) / (float)(op->bytes | 1);
    if (!*best || cost < *best)
        *best = cost;
    op->timed_from = 0;
}
