/* Write payloads through the cache or past it. The better way depends on the processor and on where
 * the two ranks happen to run, so it is measured. */
#include "route.h"

enum { WORTH_A_CHOICE = 4 << 10, SAMPLE = 8 << 10, SAMPLE_EVERY = 16, MOST_VOTES = 2 };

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
 * line and then handing it back takes several times as long as a trip through memory. The sample
 * sees only our half of that trip, so it counts twice. */
static void fill_cold(const rd_link *link, rd_cursor *cursor, char *into, size_t count)
{
    rd_shm_peer *peer = rd_shm_peer_of(link);
    if (rd_shm_of(link)->forced) {
        peer->votes = rd_shm_of(link)->forced == RD_STREAMS_PAST_CACHE;
    } else if (peer->fills++ % SAMPLE_EVERY == 0) {
        size_t sample = rd_min(SAMPLE, count / 128 * 64);
        int64_t cached = time_to_fill(cursor, into, sample, false);
        int64_t past = time_to_fill(cursor, into + sample, sample, true);
        int vote = cached > 2 * past ? 1 : -1;
        if (peer->votes * vote < MOST_VOTES)
            peer->votes += vote;
        into += 2 * sample;
        count -= 2 * sample;
    }
    fill(cursor, into, count, peer->votes > 0);
}

void rd_shm_fill(const rd_link *link, rd_cursor *cursor, char *into, size_t count)
{
    size_t warm = rd_swap_warm_bytes(&rd_shm_peer_of(link)->swap);
    size_t cold = count >= warm + WORTH_A_CHOICE ? count - warm : 0;
    rd_cursor_gather(cursor, into, count - cold);
    if (cold)
        fill_cold(link, cursor, into + warm, cold);
}
