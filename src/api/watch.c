/* Watching memory from inside the process, and letting monitors watch it from outside. */
#include "api/process.h"

void vrk_watch_start(vrk_allocator *allocator)
{
    (void)allocator;
}

void vrk_watch_after_allocation(vrk_allocator *allocator, const void *pointer)
{
    (void)allocator, (void)pointer;
}

void vrk_watch_in_child(void)
{
}
