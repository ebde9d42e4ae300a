/* An intrusive, circular, doubly linked list. */
#ifndef VRK_BASE_LIST_H
#define VRK_BASE_LIST_H

#include "base/attributes.h"

#include <stdbool.h>

typedef struct vrk_list {
    struct vrk_list *prev;
    struct vrk_list *next;
} vrk_list;

static inline void vrk_list_init(vrk_list *list)
{
    list->prev = list;
    list->next = list;
}

static inline bool vrk_list_is_empty(const vrk_list *list)
{
    return list->next == list;
}

static inline void vrk_list_insert_after(vrk_list *place, vrk_list *link)
{
    link->prev = place;
    link->next = place->next;
    place->next->prev = link;
    place->next = link;
}

static inline void vrk_list_append(vrk_list *list, vrk_list *link)
{
    vrk_list_insert_after(list->prev, link);
}

/* Removing a link twice is harmless. A static analyser is not shown this, as it cannot see that a
 * list is a ring, and would take every item freed after its removal for one that is still linked.
 */
#ifdef __clang_analyzer__
void vrk_list_remove(vrk_list *link);
#else
static inline void vrk_list_remove(vrk_list *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
    vrk_list_init(link);
}
#endif

/* Drops the links before `first`, which may be the list itself, and leaves them as they are. */
static inline void vrk_list_cut_before(vrk_list *list, vrk_list *first)
{
    list->next = first;
    first->prev = list;
}

static inline void *vrk_list_item(const vrk_list *list, vrk_list *link, size_t offset)
{
    return link == list ? NULL : (char *)link - offset;
}

/* The item after `link` in `list`, or NULL. Pass the list itself for its first item. */
#define VRK_LIST_AFTER(list, link, type, member) \
    ((type *)vrk_list_item(list, (link)->next, offsetof(type, member)))

#define VRK_LIST_FIRST(list, type, member) VRK_LIST_AFTER(list, list, type, member)

/* Moves the first link of a list that is not empty to its end, and gives it. */
static inline vrk_list *vrk_list_rotate(vrk_list *list)
{
    vrk_list *first = list->next;
    if (first != list->prev) {
        vrk_list_remove(first);
        vrk_list_append(list, first);
    }
    return first;
}

/* Visits items from the front, once each, while `budget` lasts, and moves each to the back. So a
 * long list is covered over several visits. The body may remove the current item, and no other. */
#define VRK_LIST_ROTATE(type, item, list, member, budget)                                      \
    for (type *item##_last = vrk_list_item(list, (list)->prev, offsetof(type, member)), *item; \
         item##_last && (budget) > 0 &&                                                        \
         (item = VRK_CONTAINER(vrk_list_rotate(list), type, member),                           \
         item##_last = item == item##_last ? NULL : item##_last, (budget)--);)

/* Visits each item. The body may change the list, so long as the current item stays in it. */
#define VRK_LIST_WALK(type, item, list, member)                 \
    for (type *item = VRK_LIST_FIRST(list, type, member); item; \
         item = VRK_LIST_AFTER(list, &item->member, type, member))

/* Visits each item. The body may remove or free the current one, and no other. */
#define VRK_LIST_EACH(type, item, list, member)                                            \
    for (type *item = VRK_LIST_AFTER(list, list, type, member), *item##_after = NULL;      \
         item && (item##_after = VRK_LIST_AFTER(list, &item->member, type, member), true); \
         item = item##_after)

#endif
