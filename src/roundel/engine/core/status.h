/* What a rank shows to the peers that share memory with it. engine/segment.py reads it too. */
#ifndef RD_STATUS_H
#define RD_STATUS_H

#include <stdatomic.h>
#include <stdint.h>

#include "packet.h"

enum rd_life { RD_STARTING, RD_ALIVE, RD_FINISHED, RD_FAILED, RD_DEAD };

enum { RD_CALL_COUNTS = 48, RD_MAIL_WORDS = 16, RD_CARDS = 16 };

/* The next call number of a communicator, for naming the ranks that are late. */
typedef struct {
    _Atomic uint64_t context, next;
} rd_call_count;

typedef struct {
    _Alignas(128) _Atomic uint32_t life;
    _Atomic uint32_t reaped;         /* the launcher saw its process end */
    _Atomic uint32_t doorbell;       /* it sleeps on this */
    _Atomic uint32_t sleepers;       /* how many of its threads do */
    _Atomic uint32_t starved;        /* how many of those wait for room to send */
    _Atomic uint32_t alerts;         /* counts packets that it should read before its next call */
    uint64_t cookie, cookie_address; /* as in rd_process */
    _Atomic int32_t core;            /* where it last waited, counted from 1 */
    _Atomic uint32_t cards;          /* counts those that were shown to it */
    /* Where ranks are many: who has sent it packets since it last looked, by rank in the world. */
    _Alignas(128) _Atomic uint64_t mail[RD_MAIL_WORDS];
    _Alignas(256) rd_call_count call_counts[RD_CALL_COUNTS];
} rd_status_block;

/* One for all the ranks of a machine, so that a rank need look at the others only after a change.
 */
typedef struct {
    _Atomic uint32_t departures; /* counts ranks that left, and deaths that a rank found */
    _Atomic uint32_t obituaries; /* the launcher changes this at each death */
} rd_roll;

/* A farewell for any number of ranks. See cards.c. */
typedef struct {
    _Atomic uint64_t readers[RD_MAIL_WORDS]; /* a bit for each local rank that has yet to read it */
    uint64_t context, calls, extent;
    rd_signature last;
} rd_card;

typedef struct {
    _Alignas(1024) _Atomic uint64_t senders[RD_MAIL_WORDS]; /* as `mail`, for the peers' cards */
    _Atomic uint32_t used;                                  /* no later card was ever written */
    rd_card cards[RD_CARDS];
} rd_cards;

_Static_assert(sizeof(rd_status_block) == 1024 && sizeof(rd_cards) == 7168, "as in segment.py");

#endif
