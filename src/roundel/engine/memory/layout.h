/* Where bytes lie. A strided array, a derived datatype and a transpose are all the same here.
 *
 * layout   runs of bytes, repeated along nested axes. The outermost axis counts *elements*: rows
 *          of an array, or instances of a datatype. It has no end.
 * packed   the bytes of a layout in their order, without gaps. A *position* counts these.
 * piece    some of the packed bytes of a layout, or plain contiguous memory */
#ifndef RD_LAYOUT_H
#define RD_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { RD_MAX_AXES = 65 };

typedef struct {
    int64_t count, stride;
} rd_axis;

typedef struct {
    int64_t offset;
    size_t bytes, position;
} rd_run;

typedef struct {
    size_t size;       /* the packed bytes of an element */
    size_t pattern;    /* and of all the runs, once */
    int64_t low, high; /* the first byte that the runs touch, and the end of the last */
    int32_t depth;
    size_t run_count;
    rd_axis *axes; /* the outermost first */
    rd_run *runs;  /* none is empty */
} rd_layout;

typedef struct {
    char *address; /* of the first byte; with a layout, of its first element */
    size_t bytes;
    const rd_layout *layout; /* NULL if contiguous */
    size_t skipped;          /* the position of its first byte in the layout */
} rd_piece;

static inline size_t rd_min(size_t a, size_t b) { return a < b ? a : b; }

static inline rd_piece rd_contiguous(char *address, size_t bytes)
{
    return (rd_piece){address, bytes, NULL, 0};
}

/* Contiguous memory that must be walked all the same, because it is unaligned, say. */
extern const rd_layout rd_packed_layout;

/* Works out all the other fields from `axes`, `runs` and their numbers. False on overflow. */
bool rd_layout_measure(rd_layout *layout);

/* Copy `count` bytes, from `at` bytes into a piece, to packed memory or from it. */
void rd_pack(const rd_piece *piece, size_t at, char *packed, size_t count);
void rd_unpack(const rd_piece *piece, size_t at, const char *packed, size_t count);
/* The same from one piece to another. It is quick where each has long runs, or runs of one length.
 */
void rd_copy_between(const rd_piece *into, size_t into_at, const rd_piece *from, size_t from_at,
                     size_t count, bool past_cache);
/* The address of a piece's byte, and in `together` how many follow it without a gap. */
char *rd_locate(const rd_piece *piece, size_t at, size_t *together);

/* ---- overlap.c. These take pieces that skip nothing. */

typedef struct {
    intptr_t low, high;
} rd_reach;

rd_reach rd_reach_of_layout(const rd_piece *piece);

/* The first byte that a piece touches, and the end of the last. */
static inline rd_reach rd_reach_of(const rd_piece *piece)
{
    intptr_t address = (intptr_t)piece->address;
    return piece->layout ? rd_reach_of_layout(piece)
                         : (rd_reach){address, address + (intptr_t)piece->bytes};
}

/* Whether two pieces are the same bytes in the same order. */
bool rd_same_piece(const rd_piece *a, const rd_piece *b);
/* True only if two pieces share no byte. It sees that of the faces and columns of one array. */
bool rd_pieces_apart(const rd_piece *a, const rd_piece *b);

#endif
