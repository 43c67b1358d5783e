/* Give a hash table its buckets. */
#include "table.h"

#include <stdlib.h>

enum { KEPT_BITS = 10 }; /* an empty table keeps this many buckets for its next use */

void rd_table_init(rd_table *table)
{
    *table = (rd_table){.buckets = table->few, .bits = RD_FEW_BITS};
}

void rd_table_free(rd_table *table)
{
    if (table->buckets != table->few)
        free(table->buckets);
    rd_table_init(table);
}

void rd_table_resize(rd_table *table)
{
    if (!table->keys) {
        if (table->bits > KEPT_BITS)
            rd_table_free(table);
        return;
    }
    size_t count = (size_t)1 << table->bits;
    rd_entry **old = table->buckets, **buckets = calloc(4 * count, sizeof *buckets);
    if (!buckets)
        return;
    table->buckets = buckets;
    table->bits += 2;
    for (size_t i = 0; i < count; i++)
        for (rd_entry *entry; (entry = old[i]);) {
            rd_entry **bucket = rd_bucket_of(table, entry->key);
            old[i] = entry->next;
            entry->next = *bucket;
            *bucket = entry;
        }
    if (old != table->few)
        free(old);
}
