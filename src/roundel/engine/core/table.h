/* Hash tables whose entries lie inside their owners. Entries with one key stay in the order in
 * which they came, and no function's cost grows with the number of entries. */
#ifndef RD_TABLE_H
#define RD_TABLE_H

#include <stdint.h>

#include "list.h"

enum { RD_FEW_BITS = 3 };

typedef struct rd_table rd_table;

typedef struct rd_entry {
    rd_table *table; /* NULL while it is in none */
    uint64_t key;
    struct rd_entry
        *next;     /* the first entry of the bucket's next key; kept only by a first entry */
    rd_node twins; /* a ring of the entries with this key */
} rd_entry;

struct rd_table {
    rd_entry **buckets;
    uint32_t bits, keys;
    rd_entry *few[1 << RD_FEW_BITS]; /* the buckets of a small table */
};

void rd_table_init(rd_table *table);
void rd_table_free(rd_table *table);
/* Fits the buckets to the keys. Without memory for that, the table only gets slower. */
void rd_table_resize(rd_table *table);

static inline rd_entry **rd_bucket_of(const rd_table *table, uint64_t key)
{
    return &table->buckets[key * UINT64_C(0x9E3779B97F4A7C15) >> (64 - table->bits)];
}

/* Where the first entry with a key is linked, or else the end of its bucket. */
static inline rd_entry **rd_table_slot(const rd_table *table, uint64_t key)
{
    rd_entry **slot = rd_bucket_of(table, key);
    while (*slot && (*slot)->key != key)
        slot = &(*slot)->next;
    return slot;
}

static inline rd_entry *rd_table_first(const rd_table *table, uint64_t key)
{
    return table->keys ? *rd_table_slot(table, key) : NULL;
}

/* The next entry with the same key, or NULL. */
static inline rd_entry *rd_table_after(const rd_entry *entry)
{
    rd_entry *next = RD_OWNER(entry->twins.next, rd_entry, twins);
    return next == rd_table_first(entry->table, entry->key) ? NULL : next;
}

static inline void rd_table_add(rd_table *table, rd_entry *entry, uint64_t key)
{
    rd_entry **slot = rd_table_slot(table, key);
    *entry = (rd_entry){.table = table, .key = key, .twins = {&entry->twins, &entry->twins}};
    if (*slot) {
        rd_list_append(&(*slot)->twins, &entry->twins);
        return;
    }
    *slot = entry;
    if (++table->keys >> table->bits)
        rd_table_resize(table);
}

/* Harmless on an entry that is in no table. */
static inline void rd_table_remove(rd_entry *entry)
{
    rd_table *table = entry->table;
    if (!table)
        return;
    entry->table = NULL;
    rd_entry **slot = rd_table_slot(table, entry->key);
    if (rd_list_empty(&entry->twins)) {
        *slot = entry->next;
        if (!--table->keys && table->buckets != table->few)
            rd_table_resize(table);
        return;
    }
    if (*slot == entry) {
        *slot = RD_OWNER(entry->twins.next, rd_entry, twins);
        (*slot)->next = entry->next;
    }
    rd_list_remove(&entry->twins);
}

#endif
