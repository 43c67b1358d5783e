/* Group rows by their destinations, as a counting sort does. */
#ifndef RD_GROUPING_H
#define RD_GROUPING_H

#include "layout.h"

enum { RD_TALLIES = 4 }; /* so that a count seldom waits for the one before it */

/* Whole numbers of 1, 2, 4 or 8 bytes each. */
typedef struct {
    const char *address;
    int64_t stride;
    size_t count, bytes;
    bool is_signed;
} rd_numbers;

/* Copies the destinations to `copy`, and counts each in the first `ranks` of `tallies`, which has
 * RD_TALLIES times as many zeros. False if one is not below `ranks`. */
bool rd_count_destinations(rd_numbers given, size_t ranks, uint16_t *copy, int64_t *tallies);
/* Copies row i to `next[destinations[i]]`, and moves that on. A row is an element of the layout. */
void rd_deal_rows(const rd_piece *rows, size_t row_bytes, const uint16_t *destinations,
                  char **next);

#endif
