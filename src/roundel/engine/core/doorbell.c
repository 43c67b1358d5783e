/* Tell peers that they have packets, and wake those that sleep. */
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
        link->must_wake = link->acquainted = true;
        traffic->to_wake[traffic->wake_count++] = link;
    }
}

/* If the bit is seen set, its owner has yet to clear it, and will then find our packet. A rank
 * clears it only in a thorough poll, so a pair that talks all the time seldom writes here. */
static void flag_mail(rd_status_block *status, int32_t sender)
{
    _Atomic uint64_t *word = &status->mail[sender / 64 % RD_MAIL_WORDS];
    uint64_t bit = UINT64_C(1) << sender % 64;
    if (!(atomic_load(word) & bit))
        atomic_fetch_or(word, bit); /* both pair with the exchange in rd_collect_mail */
}

void rd_collect_mail(rd_engine *engine)
{
    for (int32_t word = 0; word < RD_MAIL_WORDS && word * 64 < engine->size; word++) {
        _Atomic uint64_t *mail = &engine->status->mail[word];
        uint64_t bits = atomic_load(mail) ? atomic_exchange(mail, 0) : 0;
        if (bits)
            rd_fence(); /* pairs with the one in rd_wake_peers, whose sender left a set bit alone */
        RD_EACH_FLAGGED(rank, engine, word, bits)
            rd_link_activate(&engine->links[rank]);
    }
    rd_link_activate(&engine->links[engine->rank]);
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
        if (traffic->sparse && link->has_news)
            flag_mail(status, engine->rank);
        bool wanted =
            link->has_news || atomic_load_explicit(&status->starved, memory_order_relaxed);
        link->must_wake = link->has_news = false;
        if (wanted && atomic_load(&status->sleepers))
            rd_ring_doorbell(status);
    }
}
