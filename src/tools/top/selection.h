/* Which rows of a sample are wanted, and in what order. */
#ifndef VRK_TOOLS_TOP_SELECTION_H
#define VRK_TOOLS_TOP_SELECTION_H

#include "tools/top/columns.h"

typedef enum vrk_filter {
    VRK_BY_GPU,
    VRK_BY_USER,
    VRK_BY_PID,
    VRK_FILTER_COUNT
} vrk_filter;

/* Start it zeroed, which selects everything, by GPU and then by size. */
typedef struct vrk_selection {
    char filters[VRK_FILTER_COUNT][4096]; /* lists, with commas or spaces; "" passes all */
    int column;
    bool is_reversed;
} vrk_selection;

extern const char *const vrk_filter_names[VRK_FILTER_COUNT];

/* These change nothing if they fail. */
vrk_status vrk_selection_filter(vrk_selection *selection, vrk_filter filter, const char *list);
vrk_status vrk_selection_sort(vrk_selection *selection, const char *column_name);

/* Sets each row's is_selected, and sorts the processes. Figures go largest first. */
void vrk_select(vrk_sample *sample, const vrk_selection *selection);

#endif
