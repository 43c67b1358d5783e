/* Read the records in the peers' bulletins. */
#include "route.h"

void rd_shm_handle_subscribe(rd_link *link, const rd_packet *packet)
{
    rd_shm_peer *peer = rd_shm_peer_of(link);
    peer->subscription = (rd_subscription){
        rd_map_bulletin(rd_shm_of(link), link->local_rank, false), packet->length};
    link->engine->health.exhausted |= !peer->subscription.bulletin;
}

/* The oldest unread record for this rank. That one stays until we have read it, so any that was
 * overwritten was for others. The loads pair with the stores in publish.c. */
static const rd_record *next_record(rd_subscription *subscription, int32_t own)
{
    for (;;) {
        const rd_record *record = &subscription->bulletin->records[subscription->next % RD_RECORDS];
        uint64_t stamp = atomic_load_explicit(&record->stamp, memory_order_acquire);
        if (stamp < 2 * subscription->next + 2)
            return NULL;
        if (stamp > 2 * subscription->next + 2) {
            subscription->next = (stamp - 1) / 2 - RD_RECORDS + 1;
            continue;
        }
        uint64_t bits = atomic_load_explicit(&record->readers[own / 64], memory_order_acquire);
        if (bits >> own % 64 & 1 && atomic_load(&record->stamp) == stamp)
            return record;
        subscription->next++;
    }
}

/* A record goes before the packets sent after it, such as a farewell, and after the one with its
 * text. Among messages any order is right, but that of the calls spares a copy. */
static bool goes_first(const rd_link *link, const rd_packet *record, const rd_packet *packet)
{
    if (!link->texts || link->texts[record->signature % RD_TEXTS].hash != record->signature)
        return false;
    return packet->kind > RD_ANNOUNCE || packet->context != record->context ||
           packet->number >= record->number;
}

bool rd_shm_read_record(rd_link *link)
{
    rd_shm *shm = rd_shm_of(link);
    rd_shm_peer *peer = rd_shm_peer_of(link);
    rd_subscription *subscription = &peer->subscription;
    const rd_record *record = next_record(subscription, shm->local_rank);
    if (!record)
        return false;
    const rd_packet *head = &record->packet, *rival = rd_ring_head(&peer->in);
    if (rival && !goes_first(link, head, rival))
        return false;
    bool is_inline = head->inline_size != RD_OUT_OF_LINE;
    rd_handle_packet(link, head,
                     is_inline ? head->bytes : subscription->bulletin->bytes + head->id);
    /* Release: pairs with has_read in publish.c. */
    atomic_store_explicit(&peer->received->receipt, ++subscription->next, memory_order_release);
    return true;
}
