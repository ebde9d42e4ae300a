#include "tools/top/selection.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SEPARATORS ", \t\r\n"
#define DIGITS "0123456789"

const char *const vrk_filter_names[VRK_FILTER_COUNT] = {"gpu", "user", "pid"};

/* Moves `*list` past its next item, and gives false at the end. */
static bool next_item(const char **list, vrk_short_text *item)
{
    *list += strspn(*list, SEPARATORS);
    size_t length = strcspn(*list, SEPARATORS);
    snprintf(item->text, sizeof item->text, "%.*s", (int)length, *list);
    *list += length;
    return length > 0;
}

static bool is_number(const char *text)
{
    return *text && !text[strspn(text, DIGITS)];
}

static bool starts_with(const char *text, const char *start)
{
    return strncasecmp(text, start, strlen(start)) == 0;
}

static bool is_uuid(const char *item)
{
    return starts_with(item, "GPU-") || starts_with(item, "MIG-") || starts_with(item, "SIM-");
}

static bool is_gpu_name(const char *item)
{
    const char *number = item + (starts_with(item, "sim") ? 3 : starts_with(item, "cuda") ? 4 : 0);
    size_t digits = strspn(number, DIGITS);
    return is_uuid(item) || is_number(number) ||
           (digits && number[digits] == '.' && is_number(number + digits + 1));
}

vrk_status vrk_selection_filter(vrk_selection *selection, vrk_filter filter, const char *list)
{
    if (strlen(list) >= sizeof selection->filters[filter]) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "the %s list is longer than %zu bytes",
                        vrk_filter_names[filter], sizeof selection->filters[filter] - 1);
    }
    vrk_short_text item;
    for (const char *rest = list; next_item(&rest, &item);) {
        vrk_shown_text shown = vrk_show(item.text, strlen(item.text));
        if (filter == VRK_BY_PID && !is_number(item.text)) {
            return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "\"%s\" is not a pid", shown.text);
        }
        if (filter == VRK_BY_GPU && !is_gpu_name(item.text)) {
            return vrk_fail(VRK_ERROR_INVALID_ARGUMENT,
                            "\"%s\" is not a GPU: give one such as 0, 0.1, sim0 or GPU-a0b1",
                            shown.text);
        }
    }
    snprintf(selection->filters[filter], sizeof selection->filters[filter], "%s",
             list + strspn(list, SEPARATORS));
    return VRK_OK;
}

vrk_status vrk_selection_sort(vrk_selection *selection, const char *column_name)
{
    char names[256] = "";
    for (int i = 0; i < VRK_COLUMN_COUNT; i++) {
        const char *name = vrk_columns[i].name;
        int length = (int)strcspn(name, "%");
        if (!strcasecmp(column_name, name) ||
            (strlen(column_name) == (size_t)length && starts_with(name, column_name))) {
            selection->column = i;
            return VRK_OK;
        }
        vrk_append(names, sizeof names, "%s%.*s", i ? ", " : "", length, name);
    }
    return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "there is no column \"%s\"; they are %s",
                    vrk_show(column_name, strlen(column_name)).text, names);
}

static bool is_number_of(const char *item, long long number)
{
    return is_number(item) && strtoll(item, NULL, 10) == number;
}

static bool matches(vrk_filter filter, const char *item, const vrk_gpu_row *gpu,
                    const vrk_process_row *process)
{
    if (filter == VRK_BY_GPU) {
        return is_uuid(item) ? starts_with(gpu->uuid, item)
                             : !strcasecmp(item, gpu->label) || is_number_of(item, gpu->device);
    }
    return filter == VRK_BY_PID ? is_number_of(item, process->pid)
                                : !strcmp(item, process->user) || is_number_of(item, process->uid);
}

static bool passes(const vrk_selection *selection, vrk_filter filter, const vrk_gpu_row *gpu,
                   const vrk_process_row *process)
{
    vrk_short_text item;
    for (const char *rest = selection->filters[filter]; next_item(&rest, &item);) {
        if (matches(filter, item.text, gpu, process)) {
            return true;
        }
    }
    return !*selection->filters[filter];
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static double size_of(const vrk_process_row *process)
{
    const vrk_figures *figures = &process->figures;
    return vrk_sum_known(isnan(figures->used_bytes) ? figures->reserved_bytes : figures->used_bytes,
                         0);
}

static int compare_in(const vrk_column *column, const vrk_process_row *a, const vrk_process_row *b)
{
    switch (column->kind) {
    case VRK_CELL_GPU:
        return COMPARE(a->gpu, b->gpu);
    case VRK_CELL_PID:
        return COMPARE(a->pid, b->pid);
    case VRK_CELL_USER:
        return strcmp(a->user, b->user);
    case VRK_CELL_COMMAND:
        return strcmp(a->command, b->command);
    default:
        return COMPARE(vrk_figure_at(&b->figures, column->offset),
                       vrk_figure_at(&a->figures, column->offset));
    }
}

static bool is_unknown_in(const vrk_column *column, const vrk_process_row *process)
{
    return column->kind >= VRK_CELL_BYTES &&
           isnan(vrk_figure_at(&process->figures, column->offset));
}

static int compare_rows(const void *first, const void *second, void *argument)
{
    const vrk_selection *selection = argument;
    const vrk_column *column = &vrk_columns[selection->column];
    const vrk_process_row *a = first;
    const vrk_process_row *b = second;
    int orders[] = {is_unknown_in(column, a) - is_unknown_in(column, b),
                    selection->is_reversed ? compare_in(column, b, a) : compare_in(column, a, b),
                    COMPARE(size_of(b), size_of(a)), COMPARE(a->pid, b->pid)};
    for (size_t i = 0; i < VRK_COUNT(orders); i++) {
        if (orders[i]) {
            return orders[i];
        }
    }
    return COMPARE(a->gpu, b->gpu);
}

void vrk_select(vrk_sample *sample, const vrk_selection *selection)
{
    /* A GPU that is known only through its processes is shown only with them. */
    for (size_t i = 0; i < sample->gpu_count; i++) {
        vrk_gpu_row *gpu = &sample->gpus[i];
        gpu->is_selected = gpu->is_from_nvml && passes(selection, VRK_BY_GPU, gpu, NULL);
    }
    for (size_t i = 0; i < sample->process_count; i++) {
        vrk_process_row *process = &sample->processes[i];
        vrk_gpu_row *gpu = &sample->gpus[process->gpu];
        process->is_selected = passes(selection, VRK_BY_GPU, gpu, process) &&
                               passes(selection, VRK_BY_USER, gpu, process) &&
                               passes(selection, VRK_BY_PID, gpu, process);
        gpu->is_selected |= process->is_selected;
    }
    if (sample->process_count > 1) {
        qsort_r(sample->processes, sample->process_count, sizeof *sample->processes, compare_rows,
                (void *)selection);
    }
}
