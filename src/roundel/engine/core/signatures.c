/* Keep the texts of signatures, ours and the peers', for the report of a disagreement. */
#include <stdlib.h>
#include <string.h>

#include "engine.h"

void rd_remember_signature(rd_engine *engine, const rd_signature *signature)
{
    rd_signatures *own = &engine->signatures;
    rd_signature *known = &own->cached[signature->hash % RD_SIGNATURES];
    if (known->hash != signature->hash) {
        own->evicted[own->evictions++ % RD_HISTORY] = *known;
        *known = *signature;
    }
}

const rd_signature *rd_own_signature(const rd_engine *engine, uint64_t hash)
{
    const rd_signature *known = &engine->signatures.cached[hash % RD_SIGNATURES];
    for (int i = 0; i < RD_HISTORY && known->hash != hash; i++)
        known = &engine->signatures.evicted[i];
    return hash && known->hash == hash ? known : NULL;
}

void rd_handle_define(rd_link *link, const char *payload)
{
    rd_signature signature;
    memcpy(&signature, payload, sizeof signature);
    if (link->texts || (link->texts = calloc(RD_TEXTS, sizeof signature)))
        link->texts[signature.hash % RD_TEXTS] = signature;
}

void rd_handle_annex(rd_engine *engine, const char *payload, size_t size)
{
    rd_annex *annex = engine->signatures.annexes;
    while (annex && (annex->size != size || memcmp(annex->bytes, payload, size)))
        annex = annex->next;
    if (annex || !(annex = malloc(sizeof *annex + size)))
        return;
    *annex = (rd_annex){engine->signatures.annexes, size};
    memcpy(annex->bytes, payload, size);
    engine->signatures.annexes = annex;
}

void rd_free_annexes(rd_engine *engine)
{
    for (rd_annex *annex; (annex = engine->signatures.annexes); free(annex))
        engine->signatures.annexes = annex->next;
}

static void copy_text(char *into, const rd_signature *known, uint64_t hash)
{
    if (known && known->hash == hash)
        memcpy(into, known->text, RD_TEXT);
}

rd_fault rd_disagreement(const rd_link *link, const rd_packet *packet, uint64_t signature,
                         uint64_t extent)
{
    const rd_engine *engine = link->engine;
    rd_fault fault = {.code = RD_DIFFERENT_CALLS,
                      .ranks = {link->rank, engine->rank},
                      .extents = {rd_extent_of(packet), extent}};
    /* A peer's text may not have come, but we know it if we have made such a call. */
    copy_text(fault.texts[0], rd_own_signature(engine, packet->signature), packet->signature);
    copy_text(fault.texts[0], link->texts ? &link->texts[packet->signature % RD_TEXTS] : NULL,
              packet->signature);
    copy_text(fault.texts[1], rd_own_signature(engine, signature), signature);
    return fault;
}

rd_fault rd_extra_start(const rd_link *link, const rd_packet *packet)
{
    rd_fault fault = rd_disagreement(link, packet, packet->signature, rd_extent_of(packet));
    fault.code = RD_DIFFERENT_STARTS;
    fault.number = rd_number_of(packet);
    return fault;
}
