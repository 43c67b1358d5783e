/* What ranks send each other, on every route.
 *
 * A short message is one EAGER packet. A long one takes a rendezvous, which starts with an ANNOUNCE
 * (a request to send). Once that meets its receive, the receiver either pulls the bytes from the
 * sender's memory and answers DONE, or answers ASK (clear to send) and gets them in fragments, the
 * DATA packets. The other kinds are control packets, which belong to no step. */
#ifndef RD_PACKET_H
#define RD_PACKET_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum rd_packet_kind {
    RD_EAGER,
    RD_ANNOUNCE,
    RD_ASK,
    RD_ASK_DIRECT, /* as ASK, but the route itself moves the bytes between the arrays */
    RD_DATA,
    RD_DONE,
    RD_DEFINE,    /* the text of a signature, ahead of its first use */
    RD_ANNEX,     /* what such a text refers to, and has no room for; the peer keeps it for good */
    RD_SUBSCRIBE, /* the route's own: look in my bulletin too, from the record `length` on */
    RD_CREDIT,    /* eager messages were consumed, so more may come */
    RD_PROBE,     /* "I wait for you in this call": finds ranks that disagree and send nothing */
    RD_BREAK,     /* collectives from this number on have failed */
    RD_CLOSE,     /* the sender is done with this communicator */
    RD_REVOKE,    /* the sender gave up an announced point-to-point message */
    RD_REFUSE,    /* its receiver did */
    RD_BYE,       /* the sender has ended; on one machine its status block says so */
};

enum { RD_INLINE = 24, RD_OUT_OF_LINE = 255, RD_TEXT = 248 };

#define RD_POINT_TO_POINT (UINT64_C(1) << 63)

/* One cache line, so a short message arrives together with its flag and its signature. */
typedef struct {
    union {
        char bytes[RD_INLINE];
        struct {
            /* Of the message; the offset in an ASK; the amount of a CREDIT; the route's in DATA. */
            uint64_t length;
            union {
                uint64_t key;       /* ANNOUNCE: by which the route can pull it, or 0 */
                int32_t direct_tag; /* ASK_DIRECT */
                uint32_t size;      /* of the payload that travels behind this packet, if any */
            };
            uint64_t id; /* names an announced message among those of its link */
        };
    };
    uint64_t context;
    uint64_t number; /* the call's number << 16 | its run; or RD_POINT_TO_POINT | the source */
    uint64_t signature;
    uint64_t extent;
    uint32_t address; /* rd_address(), or the tag */
    uint8_t kind;
    uint8_t inline_size;   /* or RD_OUT_OF_LINE; the values between are the route's */
    _Atomic uint16_t flag; /* the route's */
} rd_packet;

_Static_assert(sizeof(rd_packet) == 64, "a packet is one cache line");

/* What kind of call an operation is. Only the hash travels with each message. */
typedef struct {
    uint64_t hash;
    char text[RD_TEXT];
} rd_signature;

/* A hash with this bit has the call in its upper half, and the array's form in its lower. A
 * receiver that leaves the lower half zero takes any form, and reads it from the text. */
#define RD_DESCRIBED (UINT64_C(1) << 63)

static inline bool rd_takes_any_form(uint64_t hash)
{
    return hash & RD_DESCRIBED && !(uint32_t)hash;
}

/* These bits of a packet's extent hold a remark, which says how the sender thinks of its bytes.
 * One that differs from the receiver's is no fault, but its owner hears of it. Zero says nothing.
 */
enum { RD_REMARK_AT = 52 };
#define RD_REMARK (UINT64_C(0x3ff) << RD_REMARK_AT)

static inline uint64_t rd_extent_of(const rd_packet *packet) { return packet->extent & ~RD_REMARK; }

/* What a point-to-point receive that takes any form hears of its message. */
typedef struct {
    uint64_t extent;
    char text[RD_TEXT]; /* empty unless the signature is RD_DESCRIBED */
} rd_form;

/* runtime/faults.py words these, and adds codes after RD_GAVE_UP. */
enum rd_fault_code {
    RD_DIFFERENT_CALLS = 1,
    RD_DIFFERENT_LENGTHS,
    RD_DIFFERENT_STARTS, /* ranks[0] started a persistent operation more often than ranks[1] */
    RD_GONE,
    RD_CLOSED,
    RD_EXHAUSTED,
    RD_ROUTE_FAILED,
    RD_CANCELLED,
    RD_GAVE_UP,
};

/* Why an operation failed. In a disagreement, entry 0 is the sender's and 1 the receiver's.
 * Otherwise ranks[0] is the cause. Ranks are numbered in the world. */
typedef struct {
    int32_t code, ranks[2], unused;
    uint64_t number;
    uint64_t extents[2], lengths[2];
    char texts[2][RD_TEXT];
} rd_fault;

/* Rounds up to whole cache lines. */
static inline uint64_t rd_lines(uint64_t size) { return (size + 63) & ~(uint64_t)63; }

static inline bool rd_fits_inline(enum rd_packet_kind kind, size_t size)
{
    return size <= (kind == RD_EAGER ? RD_INLINE : 0);
}

/* Sets the kind and the size. `where` is the `inline_size` for a payload that doesn't fit. */
static inline void rd_seal(rd_packet *packet, enum rd_packet_kind kind, size_t size, uint8_t where)
{
    packet->kind = (uint8_t)kind;
    if (rd_fits_inline(kind, size)) {
        packet->inline_size = (uint8_t)size;
    } else {
        packet->inline_size = where;
        packet->size = (uint32_t)size;
    }
}

static inline uint64_t rd_number_of(const rd_packet *packet) { return packet->number >> 16; }

static inline size_t rd_payload_size(const rd_packet *packet)
{
    return packet->inline_size > RD_INLINE ? packet->size : packet->inline_size;
}

static inline size_t rd_message_length(const rd_packet *packet)
{
    return packet->kind == RD_EAGER ? rd_payload_size(packet) : packet->length;
}

#endif
