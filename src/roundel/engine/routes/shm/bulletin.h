/* A bulletin: where a rank publishes a short message once, for several peers to read.
 *
 * It is a ring of records with one writer and many readers. A record is an EAGER packet and the set
 * of ranks that it is for, and reaches each of them as that packet would. So matching, credit and
 * faults know nothing of it, and a send that finds no room travels as a packet after all. */
#ifndef RD_BULLETIN_H
#define RD_BULLETIN_H

#include "../../core/packet.h"

enum {
    RD_MAX_LOCAL_RANKS = 1024, /* as in segment.py */
    RD_RECORDS = 128,
    RD_RECORD_BYTES = 256 << 10, /* for the payloads of all records */
    RD_LONGEST_RECORD = 64 << 10,
    RD_BULLETIN_BYTES = 320 << 10, /* as in segment.py */
};

/* Any subscriber may look at `stamp` and `readers` at any time. Only readers touch the packet. */
typedef struct {
    _Alignas(128) rd_packet packet;
    _Atomic uint64_t stamp; /* 2 n + 2 once it holds record n, and 2 n + 1 while `readers` change */
    _Atomic uint64_t readers[RD_MAX_LOCAL_RANKS / 64]; /* a bit for each local rank */
} rd_record;

/* Only its owner writes here. */
typedef struct {
    rd_record records[RD_RECORDS];
    char bytes[RD_RECORD_BYTES];
} rd_bulletin;

_Static_assert(sizeof(rd_bulletin) <= RD_BULLETIN_BYTES, "as in segment.py");

/* What a rank keeps about its own bulletin. */
typedef struct {
    rd_bulletin *bulletin; /* NULL until it is needed */
    uint64_t next, oldest; /* records; those before the oldest are known to have been read */
    uint64_t byte;         /* where the last payload ended */
    uint64_t starts[RD_RECORDS];
    uint64_t receipts[RD_MAX_LOCAL_RANKS]; /* as last seen */
    struct rd_link *subscribers[RD_MAX_LOCAL_RANKS];
} rd_publisher;

/* And about a peer's. */
typedef struct {
    rd_bulletin *bulletin; /* NULL until the peer has published to this rank */
    uint64_t next;
} rd_subscription;

#endif
