/* Say farewell to many strangers at once.
 *
 * A packet to a rank that this one has never talked to would take pages for that pair, and so a
 * communicator that closes would take them for all pairs. Instead the farewell goes on a card, in
 * the closing rank's own memory. No packet has passed, so there is none that it could overtake. */
#include "engine.h"

static bool is_free(const rd_engine *engine, rd_card *card)
{
    /* Pairs with the subtraction in take_from, so each reader is done with what we overwrite. */
    for (int32_t word = 0; word * 64 < engine->local_size; word++)
        if (atomic_load(&card->readers[word]))
            return false;
    return true;
}

static rd_cards *cards_of(const rd_link *link) { return &link->engine->cards[link->local_rank]; }

rd_card *rd_card_write(rd_engine *engine, const rd_packet *farewell, const rd_signature *text)
{
    rd_cards *own = cards_of(&engine->links[engine->rank]);
    for (uint32_t index = 0; index < RD_CARDS; index++) {
        rd_card *card = &own->cards[index];
        if (!is_free(engine, card))
            continue;
        if (index == atomic_load(&own->used)) /* both are ordered by the flags in rd_card_show */
            atomic_store(&own->used, index + 1);
        card->context = farewell->context;
        card->calls = farewell->number;
        card->extent = farewell->extent;
        card->last = text ? *text : (rd_signature){.hash = farewell->signature};
        return card;
    }
    return NULL;
}

/* Each of the four pairs with a load in rd_card_take, rd_read_alerts or sleep_on_doorbell. */
void rd_card_show(rd_card *card, rd_link *link)
{
    int32_t own = link->engine->rank, reader = link->local_rank;
    atomic_fetch_or(&card->readers[reader / 64], UINT64_C(1) << reader % 64);
    atomic_fetch_or(&cards_of(link)->senders[own / 64 % RD_MAIL_WORDS], UINT64_C(1) << own % 64);
    atomic_fetch_add(&link->status->cards, 1);
    atomic_fetch_add(&link->status->alerts, 1);
    link->engine->activity++;
    if (atomic_load(&link->status->sleepers))
        rd_ring_doorbell(link->status);
}

static void take_from(rd_link *link, rd_packet_handler *handle)
{
    int32_t own = link->engine->links[link->engine->rank].local_rank;
    uint64_t bit = UINT64_C(1) << own % 64;
    rd_cards *theirs = cards_of(link);
    for (rd_card *card = theirs->cards; card < theirs->cards + atomic_load(&theirs->used); card++) {
        if (!(atomic_load(&card->readers[own / 64]) & bit))
            continue;
        rd_packet farewell = {.kind = RD_CLOSE, .context = card->context, .number = card->calls};
        farewell.signature = card->last.hash;
        farewell.extent = card->extent;
        if (*card->last.text && !rd_own_signature(link->engine, card->last.hash))
            rd_handle_define(link, (const char *)&card->last);
        atomic_fetch_sub(&card->readers[own / 64], bit);
        handle(link, &farewell, NULL);
    }
}

/* The atomics pair with those in rd_card_show. */
void rd_card_take(rd_engine *engine, rd_packet_handler *handle)
{
    uint32_t shown = atomic_load(&engine->status->cards);
    if (shown == engine->health.cards)
        return;
    engine->health.cards = shown;
    rd_cards *own = cards_of(&engine->links[engine->rank]);
    for (int32_t word = 0; word < RD_MAIL_WORDS && word * 64 < engine->size; word++)
        RD_EACH_FLAGGED(rank, engine, word, atomic_exchange(&own->senders[word], 0))
            if (engine->links[rank].status)
                take_from(&engine->links[rank], handle);
}
