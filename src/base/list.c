#include "base/list.h"

/* Out of line, because a static analyser cannot see that a list is a ring, and would take every
 * item freed after its removal for one that is still linked. */
void vrk_list_remove(vrk_list *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
    vrk_list_init(link);
}

vrk_list *vrk_list_rotate(vrk_list *list)
{
    vrk_list *first = list->next;
    if (first != list->prev) {
        vrk_list_remove(first);
        vrk_list_append(list, first);
    }
    return first;
}
