/* A program is a flat schedule that has been checked and indexed. schedule/flat.py has the format.
 */
#ifndef RD_PROGRAM_H
#define RD_PROGRAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The width of one block, as `ONE` in schedule/blocks.py. */
#define RD_ONE (INT64_C(65536) * 243 * 125 * 49 * 11 * 13 * 17 * 19 * 23)

/* A packet has 16 bits each for a rank and for a message's ordinal. */
#define RD_MAX_RANKS 65536
#define RD_MAX_ORDINAL 65535

enum rd_step_kind { RD_SEND, RD_RECV, RD_COPY, RD_REDUCE, RD_FENCE };
enum rd_operand { RD_LEFT, RD_RIGHT, RD_TARGET, RD_OPERANDS };

/* Why a call was refused. engine/native.py has the wording. */
enum rd_status {
    RD_OK,
    RD_NO_MEMORY,
    RD_BAD_TABLES,
    RD_BAD_SCRATCH,
    RD_BAD_SPAN,
    RD_BAD_STEP,
    RD_BAD_EDGE,
    RD_BAD_LENGTHS,
    RD_BAD_BLOCKS,
    RD_TOO_MANY_REQUESTS,
    RD_BAD_TIMEOUT,
    RD_CLOSED_CONTEXT,
    RD_FORKED,
    RD_ENDED,
};

typedef struct {
    int32_t first, count;
} rd_range;

typedef struct {
    int32_t block;
    int64_t start, stop;
} rd_span;

typedef struct {
    int32_t slot, model;
    bool starts; /* the first block of a temporary */
    int64_t start, stop;
} rd_scratch;

typedef struct {
    uint8_t kind;
    uint8_t incoming; /* the operand of the fused step that this receive supplies */
    bool carries;     /* its spans name envelopes; see bundles.c */
    int32_t peer, ordinal, fused;
    int32_t readers; /* in the first send of a publication: how many sends that has */
    int32_t waits;   /* how many steps come before it */
    rd_range operands[RD_OPERANDS];
    rd_range successors;
} rd_step;

typedef struct {
    uint32_t address;
    int32_t step;
} rd_receive;

typedef struct {
    int32_t ranks, inputs, outputs, slots;
    int32_t scratch_count, span_count, step_count, receive_count;
    int32_t envelopes;
    size_t bundle_bytes; /* the most that one run needs */
    bool writes;         /* a step writes the output, or in place the result may be there already */
    rd_scratch *scratch;
    rd_span *spans;
    rd_step *steps;
    int32_t *successors;
    rd_receive *receives; /* sorted by address */
} rd_program;

/* Names one message of an operation: its sender, and its ordinal among that sender's messages. */
static inline uint32_t rd_address(int rank, int ordinal)
{
    return (uint32_t)rank << 16 | (uint32_t)ordinal;
}

enum { RD_LONGEST_BUNDLED = 256 }; /* as in schedule/bundles.py */

static inline size_t rd_bundle_room(size_t envelopes)
{
    return envelopes * (sizeof(uint16_t) + RD_LONGEST_BUNDLED);
}

/* How many envelopes a carrier's spans name. */
static inline size_t rd_width(const rd_program *program, rd_range spans)
{
    size_t width = 0;
    for (int32_t i = spans.first; i < spans.first + spans.count; i++)
        width += (size_t)(program->spans[i].stop - program->spans[i].start);
    return width;
}

enum rd_status rd_program_load(rd_program *program, const int64_t *words, size_t count);
/* Makes carriers of the steps from `first` on. */
enum rd_status rd_program_bundle(rd_program *program, int32_t first);
void rd_program_free(rd_program *program);

/* The step that receives the message with this address, or -1. */
int32_t rd_program_receiver(const rd_program *program, uint32_t address);

#endif
