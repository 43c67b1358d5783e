/* Write records to this rank's bulletin. */
#include "route.h"

enum {
    FEWEST_READERS = 3,
    READ_IN_PLACE_FROM = 8 << 10, /* a message in the heap needs no copy at all */
};

static size_t reader_words(const rd_shm *shm) { return (shm->layout.ranks + 63) / 64; }

/* ---- Making room */

static bool has_read(rd_shm *shm, size_t reader, uint64_t record)
{
    uint64_t *receipt = &shm->publisher.receipts[reader];
    if (*receipt > record)
        return true;
    const rd_link *link = shm->publisher.subscribers[reader];
    /* Acquire: pairs with rd_shm_read_record, so the reader is done with what we overwrite. */
    *receipt = atomic_load_explicit(&rd_shm_peer_of(link)->sent->receipt, memory_order_acquire);
    if (*receipt <= record && link->life != RD_ALIVE && link->route->has_exited(link))
        *receipt = UINT64_MAX;
    return *receipt > record;
}

static bool all_have_read(rd_shm *shm, uint64_t number)
{
    rd_record *record = &shm->publisher.bulletin->records[number % RD_RECORDS];
    for (size_t word = 0; word < reader_words(shm); word++) {
        uint64_t bits =
            atomic_load_explicit(&record->readers[word], memory_order_relaxed); /* ours */
        for (; bits; bits &= bits - 1)
            if (!has_read(shm, word * 64 + (size_t)__builtin_ctzll(bits), number))
                return false;
    }
    return true;
}

/* Frees the next record, and `size` bytes for it. A payload is never cut in two. */
static bool make_room(rd_shm *shm, size_t size)
{
    rd_publisher *own = &shm->publisher;
    uint64_t left = RD_RECORD_BYTES - own->byte % RD_RECORD_BYTES;
    uint64_t start = own->byte + (size <= left ? 0 : left), end = start + rd_lines(size);
    for (; own->oldest < own->next; own->oldest++) {
        if (own->next - own->oldest < RD_RECORDS &&
            end - own->starts[own->oldest % RD_RECORDS] <= RD_RECORD_BYTES)
            break;
        if (!all_have_read(shm, own->oldest))
            return false;
    }
    own->starts[own->next % RD_RECORDS] = start;
    own->byte = end;
    return true;
}

/* ---- Publishing */

static bool subscribe(rd_shm *shm, rd_link *link)
{
    rd_link **known = &shm->publisher.subscribers[link->local_rank];
    rd_packet *packet = *known ? NULL : rd_shm_reserve(link, RD_SUBSCRIBE, NULL, 0);
    if (packet) {
        packet->length = shm->publisher.next;
        rd_shm_commit(link, packet, RD_SUBSCRIBE, 0);
        *known = link;
    }
    return *known;
}

/* A peer hears of the bulletin and of each signature by packet, but only once. */
static bool can_reach(rd_shm *shm, const rd_task *send)
{
    rd_link *link = send->link;
    return link->life == RD_ALIVE && link->credit >= (int64_t)(send->length + RD_EAGER_OVERHEAD) &&
           subscribe(shm, link) && rd_link_define(link, send->op->signature);
}

static void write_record(rd_shm *shm, const rd_task *send, const uint64_t *readers)
{
    rd_bulletin *bulletin = shm->publisher.bulletin;
    uint64_t number = shm->publisher.next++;
    rd_record *record = &bulletin->records[number % RD_RECORDS];
    uint64_t at = shm->publisher.starts[number % RD_RECORDS] % RD_RECORD_BYTES;
    rd_cursor payload = send->cursors[RD_LEFT];
    if (rd_fits_inline(RD_EAGER, send->length)) {
        rd_cursor_gather(&payload, record->packet.bytes, send->length);
    } else {
        rd_cursor_gather(&payload, bulletin->bytes + at, send->length);
        record->packet.id = at;
    }
    rd_sign(&record->packet, send);
    rd_seal(&record->packet, RD_EAGER, send->length, RD_OUT_OF_LINE);
    /* Both releases pair with next_record in records.c: whoever sees new readers sees a new stamp
     * too. */
    for (size_t word = 0; word < reader_words(shm); word++) {
        if (atomic_load_explicit(&record->readers[word], memory_order_relaxed) == readers[word])
            continue;
        atomic_store_explicit(&record->stamp, 2 * number + 1, memory_order_relaxed);
        atomic_store_explicit(&record->readers[word], readers[word], memory_order_release);
    }
    atomic_store_explicit(&record->stamp, 2 * number + 2, memory_order_release);
}

static bool is_worth_it(const rd_shm *shm, const rd_task *first)
{
    return (first->step->readers >= FEWEST_READERS || !first->step->readers) &&
           first->length <= RD_LONGEST_RECORD && !first->op->annex &&
           (first->length < READ_IN_PLACE_FROM || !rd_in_own_heap(shm, rd_shm_source(first)));
}

/* The sends of a publication; or else the empty ones among those of its operation that are ready.
 */
static size_t find_alike(rd_task *first, rd_task *found[RD_MAX_LOCAL_RANKS])
{
    const rd_node *end = &first->link->engine->ready.sends;
    size_t count = 0;
    for (rd_node *at = &first->node; at != end && count < RD_MAX_LOCAL_RANKS; at = at->next) {
        rd_task *send = RD_OWNER(at, rd_task, node);
        if (send->op != first->op ||
            (first->step->readers && (send < first || send >= first + first->step->readers)))
            break;
        if (send->length == first->length && send->step->ordinal == first->step->ordinal) {
            send->offered = true;
            if (send->link->route->publish)
                found[count++] = send;
        }
    }
    return count;
}

static bool has_bulletin(rd_shm *shm)
{
    if (!shm->publisher.bulletin)
        shm->publisher.bulletin = rd_map_bulletin(shm, shm->local_rank, true);
    return shm->publisher.bulletin;
}

bool rd_shm_publish(rd_task *first)
{
    rd_engine *engine = first->link->engine;
    rd_shm *shm = rd_shm_of(&engine->links[engine->rank]);
    if (!is_worth_it(shm, first) || !has_bulletin(shm))
        return false;
    uint64_t readers[RD_MAX_LOCAL_RANKS / 64] = {0};
    rd_task *chosen[RD_MAX_LOCAL_RANKS];
    size_t count = 0, length = first->length;
    size_t alike = find_alike(first, chosen);
    for (size_t i = 0; i < alike && alike >= FEWEST_READERS; i++) {
        rd_task *send = chosen[i];
        int32_t reader = can_reach(shm, send) ? send->link->local_rank : -1;
        if (reader >= 0 && !(readers[reader / 64] >> reader % 64 & 1)) {
            readers[reader / 64] |= UINT64_C(1) << reader % 64;
            chosen[count++] = send;
        }
    }
    if (count < FEWEST_READERS || !make_room(shm, rd_fits_inline(RD_EAGER, length) ? 0 : length))
        return false;
    write_record(shm, chosen[0], readers);
    engine->counts.writes++;
    engine->counts.copied += length;
    for (size_t i = 0; i < count; i++) {
        rd_link *reader = chosen[i]->link;
        reader->credit -= (int64_t)(length + RD_EAGER_OVERHEAD);
        reader->has_news = true;
        rd_wake_later(reader);
        rd_task_finish(chosen[i]);
    }
    return chosen[0] == first;
}
