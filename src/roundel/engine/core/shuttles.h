/* Payload buffers that two ranks pass back and forth.
 *
 * A ring's lines cross between two cores twice for each message: the writer claims them, and the
 * reader fetches them. A shuttle belongs to whoever received it last, and that rank's next payload
 * goes into the lines that it has just read. So where both ranks send, each line crosses once.
 * A rank that holds none uses the ring. Nothing but the packet says who holds which. */
#ifndef RD_SHUTTLES_H
#define RD_SHUTTLES_H

#include <stddef.h>
#include <stdint.h>

enum { RD_SHUTTLES = 4 }; /* between two ranks; as in segment.py */

/* Private to one rank. Both ranks number the shuttles alike. */
typedef struct {
    char *addresses[RD_SHUTTLES];
    uint32_t warm[RD_SHUTTLES]; /* the bytes that each brought */
    uint8_t held[RD_SHUTTLES];  /* a stack, so the warmest leaves first */
    uint8_t count;
} rd_shuttles;

static inline char *rd_shuttle_next(const rd_shuttles *shuttles)
{
    return shuttles->addresses[shuttles->held[shuttles->count - 1]];
}

static inline size_t rd_shuttle_warmth(const rd_shuttles *shuttles)
{
    return shuttles->warm[shuttles->held[shuttles->count - 1]];
}

static inline uint8_t rd_shuttle_leaves(rd_shuttles *shuttles)
{
    return shuttles->held[--shuttles->count];
}

static inline void rd_shuttle_arrives(rd_shuttles *shuttles, uint8_t number, uint32_t bytes)
{
    shuttles->warm[number] = bytes;
    shuttles->held[shuttles->count++] = number;
}

#endif
