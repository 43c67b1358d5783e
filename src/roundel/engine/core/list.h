/* Circular doubly linked lists whose nodes lie inside their owners. */
#ifndef RD_LIST_H
#define RD_LIST_H

#include <stdbool.h>
#include <stddef.h>

typedef struct rd_node {
    struct rd_node *next, *previous;
} rd_node;

#define RD_OWNER(node, type, field) ((type *)((char *)(node) - offsetof(type, field)))

/* Visits each owner in order. The body may remove the one that it is given. */
#define RD_EACH(type, name, list, field)                                                           \
    for (rd_node *name##_at = (list)->next, *name##_next = name##_at->next; name##_at != (list);   \
         name##_at = name##_next, name##_next = name##_at->next)                                   \
        for (type *name = RD_OWNER(name##_at, type, field); name; name = NULL)

static inline void rd_list_init(rd_node *list) { list->next = list->previous = list; }

static inline bool rd_list_empty(const rd_node *list) { return list->next == list; }

static inline void rd_list_append(rd_node *list, rd_node *node)
{
    node->next = list;
    node->previous = list->previous;
    list->previous->next = node;
    list->previous = node;
}

/* Harmless on a node that is in no list. */
static inline void rd_list_remove(rd_node *node)
{
    node->previous->next = node->next;
    node->next->previous = node->previous;
    rd_list_init(node);
}

static inline void rd_list_move(rd_node *list, rd_node *node)
{
    rd_list_remove(node);
    rd_list_append(list, node);
}

#endif
