/* Swap buffers: payload buffers that two ranks pass back and forth.
 *
 * A ring buffer's lines cross between two cores twice for each message: the writer claims them, and
 * the reader fetches them. A swap buffer belongs to whoever received it last, and that rank's next
 * payload goes into the lines that it has just read. So where both ranks send, each line crosses
 * once. A rank that holds none uses the ring. Nothing but the packet says who holds which. */
#ifndef RD_SWAP_H
#define RD_SWAP_H

#include "../../core/packet.h"

enum {
    RD_SWAP_BUFFERS = 4,     /* between two ranks; as in segment.py */
    RD_IN_SWAP_BUFFER = 128, /* a packet's `inline_size`, plus the buffer's number */
};

/* Private to one rank. Both ranks number the buffers alike. */
typedef struct {
    char *addresses[RD_SWAP_BUFFERS];
    uint32_t warm[RD_SWAP_BUFFERS]; /* the bytes that each brought */
    uint8_t held[RD_SWAP_BUFFERS];  /* a stack, so the warmest leaves first */
    uint8_t count;
} rd_swap_buffers;

static inline bool rd_in_swap_buffer(const rd_packet *packet)
{
    return packet->inline_size >= RD_IN_SWAP_BUFFER && packet->inline_size != RD_OUT_OF_LINE;
}

static inline uint8_t rd_swap_number(const rd_packet *packet)
{
    return packet->inline_size - RD_IN_SWAP_BUFFER;
}

static inline char *rd_swap_next(const rd_swap_buffers *buffers)
{
    return buffers->addresses[buffers->held[buffers->count - 1]];
}

static inline size_t rd_swap_warm_bytes(const rd_swap_buffers *buffers)
{
    return buffers->count ? buffers->warm[buffers->held[buffers->count - 1]] : 0;
}

static inline uint8_t rd_swap_pop(rd_swap_buffers *buffers)
{
    return buffers->held[--buffers->count];
}

/* From now on the buffer may be overwritten. */
static inline void rd_swap_push(rd_swap_buffers *buffers, uint8_t number, uint32_t warm_bytes)
{
    buffers->warm[number] = warm_bytes;
    buffers->held[buffers->count++] = number;
}

#endif
