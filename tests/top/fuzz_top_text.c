/* Any text can be read as a file of /proc or as a filter, and stays text in every output. */
#include "../fuzz/fuzz.h"
#include "tools/top/output/output.h"
#include "tools/top/procfs.h"
#include "tools/top/selection.h"

#include <string.h>

static void check_outputs(const vrk_sample *sample)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    REQUIRE(vrk_write_csv(out, "-", sample) == VRK_OK);
    size_t commas = 0;
    size_t lines = 0;
    bool is_quoted = false;
    for (size_t i = 0; i < size; i++) {
        is_quoted ^= text[i] == '"';
        commas += text[i] == ',' && !is_quoted;
        lines += text[i] == '\n';
        REQUIRE(
            !(text[i] == '"' && is_quoted && text[i - 1] == ',' && strchr("=+-@", text[i + 1])));
    }
    REQUIRE(lines == 2 && commas == 24 * lines);
    REQUIRE(vrk_write_plain(out, sample, false) == VRK_OK && vrk_write_json(out, sample) == VRK_OK);
    for (size_t i = 0; i < size; i++) {
        REQUIRE((unsigned char)text[i] >= ' ' || text[i] == '\n');
    }
    fclose(out);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static vrk_sample sample;
    vrk_selection selection = {0};
    vrk_proc_stat stat;
    char *text = strndup((const char *)data, size);
    REQUIRE(!vrk_proc_parse_stat(text, &stat) || strlen(stat.program) < sizeof stat.program);
    REQUIRE(vrk_proc_parse_status(text, 1).inner_pid > 0);
    vrk_proc_memory memory = vrk_proc_parse_meminfo(text);
    REQUIRE(isnan(memory.used_bytes) ||
            (memory.used_bytes >= 0 && memory.used_bytes <= memory.total_bytes));

    vrk_gpu_row *gpu = vrk_sample_add_gpu(&sample);
    vrk_process_row *process = vrk_sample_add_process(&sample, 0, 1);
    snprintf(gpu->name, sizeof gpu->name, "%s", text);
    snprintf(process->user, sizeof process->user, "%s", text);
    snprintf(process->command, sizeof process->command, "%s", text);
    check_outputs(&sample);
    vrk_selection_filter(&selection, (vrk_filter)(size % VRK_FILTER_COUNT), text);
    vrk_selection_sort(&selection, text);
    vrk_select(&sample, &selection);
    REQUIRE(gpu->is_selected == process->is_selected);
    vrk_sample_destroy(&sample);
    free(text);
    return 0;
}
