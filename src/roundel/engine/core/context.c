/* The life of a context.
 *
 * It appears with the first message or when this rank opens it, whichever comes first. After it
 * is closed it stays until every member has closed it too, so that a late message is known for
 * what it is. */
#include <stdlib.h>
#include <string.h>

#include "engine.h"

static void each_table(rd_context *context, void (*visit)(rd_table *))
{
    visit(&context->ops);
    visit(&context->early_by_run);
    visit(&context->unexpected_by_envelope);
    visit(&context->posted_by_envelope);
}

rd_context *rd_context_find(rd_engine *engine, uint64_t id)
{
    rd_entry *entry = rd_table_first(&engine->contexts_by_id, id);
    if (entry)
        return RD_OWNER(entry, rd_context, entry);
    rd_context *context = calloc(1, sizeof *context + (size_t)engine->size * sizeof(rd_farewell));
    if (!context)
        return NULL;
    context->engine = engine;
    context->id = id;
    context->farewells = (rd_farewell *)(context + 1);
    context->horizon = UINT64_MAX;
    context->call_count = &engine->status->call_counts[id % RD_CALL_COUNTS];
    rd_list_init(&context->running);
    rd_list_init(&context->early);
    rd_list_init(&context->unexpected);
    each_table(context, rd_table_init);
    rd_list_append(&engine->contexts, &context->node);
    rd_table_add(&engine->contexts_by_id, &context->entry, id);
    return context;
}

rd_context *rd_context_open(rd_engine *engine, uint64_t id, const int32_t *members, int32_t size,
                            int32_t rank)
{
    rd_context *context = rd_context_find(engine, id);
    if (!context || context->size || !(context->members = malloc((size_t)size * sizeof *members)))
        return NULL;
    memcpy(context->members, members, (size_t)size * sizeof *members);
    context->size = size;
    context->rank = rank;
    context->users = 1;
    return context;
}

static bool is_stranger(const rd_link *link)
{
    return link->engine->traffic.sparse && link->status && !link->acquainted;
}

/* The last call goes with the farewell, for a member that still waits in another call. */
static void say_farewell(const rd_context *context)
{
    rd_engine *engine = context->engine;
    rd_packet head = {.kind = RD_CLOSE, .context = context->id, .number = context->upcoming};
    head.signature = context->history[(context->upcoming - 1) % RD_HISTORY].signature;
    head.extent = context->history[(context->upcoming - 1) % RD_HISTORY].extent;
    const rd_signature *text = rd_own_signature(engine, head.signature);
    rd_card *card = NULL;
    for (int32_t rank = 0; rank < context->size; rank++) {
        rd_link *link = &engine->links[context->members[rank]];
        if (rank == context->rank || link->unaware || link->life > RD_FINISHED)
            continue;
        if (is_stranger(link) && (card || (card = rd_card_write(engine, &head, text)))) {
            rd_card_show(card, link);
            continue;
        }
        if (text && link->life == RD_ALIVE && !context->farewells[link->rank].given)
            rd_link_define(link, text);
        rd_send_control(link, &head, NULL, 0);
    }
}

void rd_context_close(rd_context *context)
{
    if (context->closed)
        return;
    rd_context_retell(context);
    context->closed = true;
    rd_context_drop_messages(context);
    say_farewell(context);
    rd_keep_unreported(context);
}

void rd_context_release(rd_context *context)
{
    if (--context->users)
        return;
    rd_link_poll(&context->engine->links[context->engine->rank], true); /* what we sent ourselves */
    rd_context_close(context);
    rd_context_collect(context);
}

void rd_context_collect(rd_context *context)
{
    if (!context->closed || context->users)
        return;
    for (int32_t rank = 0; rank < context->size; rank++) {
        int32_t member = context->members[rank];
        if (rank != context->rank && !context->farewells[member].given &&
            context->engine->links[member].life == RD_ALIVE)
            return;
    }
    rd_context_free(context);
}

void rd_context_free(rd_context *context)
{
    rd_list_remove(&context->node);
    rd_table_remove(&context->entry);
    rd_context_drop_messages(context);
    each_table(context, rd_table_free);
    free(context->members);
    free(context);
}
