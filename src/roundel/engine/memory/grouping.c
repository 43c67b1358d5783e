#include "grouping.h"

#include "kernels.h"
#include "lengths.h"

enum { TILE = 4 << 10 };

INLINED uint64_t number_at(const char *address, size_t bytes)
{
    union {
        uint8_t one;
        uint16_t two;
        uint32_t four;
        uint64_t eight;
    } number;
    memcpy(&number, address, bytes);
    return bytes == 1   ? number.one
           : bytes == 2 ? number.two
           : bytes == 4 ? number.four
                        : number.eight;
}

INLINED bool tally(rd_numbers given, size_t bytes, uint64_t limit, uint16_t *copy, int64_t *tallies)
{
    for (size_t i = 0; i < given.count; i++, given.address += given.stride) {
        uint64_t rank = number_at(given.address, bytes);
        if (rank >= limit)
            return false;
        copy[i] = (uint16_t)rank;
        tallies[rank * RD_TALLIES + i % RD_TALLIES]++;
    }
    return true;
}

bool rd_count_destinations(rd_numbers given, size_t ranks, uint16_t *copy, int64_t *tallies)
{
    /* Read without its sign, a negative number is at least this. */
    uint64_t limit = given.is_signed ? rd_min(ranks, UINT64_C(1) << (8 * given.bytes - 1)) : ranks;
    bool valid = given.bytes == 1   ? tally(given, 1, limit, copy, tallies)
                 : given.bytes == 2 ? tally(given, 2, limit, copy, tallies)
                 : given.bytes == 4 ? tally(given, 4, limit, copy, tallies)
                                    : tally(given, 8, limit, copy, tallies);
    for (size_t rank = 0; rank < ranks; rank++) {
        int64_t total = 0;
        for (size_t i = 0; i < RD_TALLIES; i++)
            total += tallies[rank * RD_TALLIES + i];
        tallies[rank] = total;
    }
    return valid;
}

INLINED void deal_each(const char *row, int64_t stride, size_t count, size_t bytes,
                       const uint16_t *destinations, char **next)
{
    for (size_t i = 0; i < count; i++, row += stride) {
        char *into = next[destinations[i]];
        next[destinations[i]] = into + bytes;
        rd_copy(into, row, bytes);
    }
}

static void deal(const char *row, int64_t stride, size_t count, size_t bytes,
                 const uint16_t *destinations, char **next)
{
#define DEAL(length) deal_each(row, stride, count, length, destinations, next)
    BY_LENGTH(bytes, DEAL)
}

void rd_deal_rows(const rd_piece *rows, size_t row_bytes, const uint16_t *destinations, char **next)
{
    const rd_layout *layout = rows->layout;
    size_t count = row_bytes ? rows->bytes / row_bytes : 0;
    if (!layout) {
        deal(rows->address, (int64_t)row_bytes, count, row_bytes, destinations, next);
    } else if (layout->depth == 1 && layout->run_count == 1) {
        deal(rows->address + layout->low, layout->axes->stride, count, row_bytes, destinations,
             next);
    } else if (row_bytes > TILE) {
        for (size_t i = 0; i < count; next[destinations[i++]] += row_bytes)
            rd_pack(rows, i * row_bytes, next[destinations[i]], row_bytes);
    } else {
        char tile[TILE];
        for (size_t i = 0, some; i < count; i += some) {
            some = rd_min(TILE / row_bytes, count - i);
            rd_pack(rows, i * row_bytes, tile, some * row_bytes);
            deal(tile, (int64_t)row_bytes, some, row_bytes, destinations + i, next);
        }
    }
}
