#include "tools/top/sample.h"

#include "base/array.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DESCRIBE(key, scope, ...) {#key, offsetof(vrk_figures, key), VRK_OF_##scope, __VA_ARGS__},
const vrk_figure vrk_figure_table[] = {VRK_FIGURES(DESCRIBE){0}};

#define UNKNOWN(key, ...) .key = NAN,
const vrk_figures vrk_unknown_figures = {VRK_FIGURES(UNKNOWN)};

#define DESCRIBE_MARK(name, word, scope) {word, VRK_OF_##scope},
const vrk_flag_facts vrk_flag_table[VRK_FLAG_COUNT] = {VRK_FLAGS(DESCRIBE_MARK)};

vrk_short_text vrk_flag_words(unsigned flags)
{
    vrk_short_text words = {""};
    for (unsigned i = 0; i < VRK_FLAG_COUNT; i++) {
        if (flags >> i & 1) {
            vrk_append(words.text, sizeof words.text, "%s%s", *words.text ? " " : "",
                       vrk_flag_table[i].word);
        }
    }
    return words;
}

vrk_gpu_row *vrk_sample_add_gpu(vrk_sample *sample)
{
    if (vrk_array_reserve(&sample->gpus, &sample->gpu_capacity, sample->gpu_count + 1,
                          sizeof *sample->gpus) != VRK_OK) {
        return NULL;
    }
    vrk_gpu_row *gpu = &sample->gpus[sample->gpu_count++];
    *gpu = (vrk_gpu_row){.instance = -1, .is_selected = true, .figures = vrk_unknown_figures};
    return gpu;
}

vrk_process_row *vrk_sample_add_process(vrk_sample *sample, size_t gpu, int pid)
{
    if (vrk_array_reserve(&sample->processes, &sample->process_capacity, sample->process_count + 1,
                          sizeof *sample->processes) != VRK_OK) {
        return NULL;
    }
    vrk_process_row *process = &sample->processes[sample->process_count++];
    *process = (vrk_process_row){.gpu = gpu,
                                 .pid = pid,
                                 .device = sample->gpus[gpu].device,
                                 .cuda_device = -1,
                                 .uid = -1,
                                 .is_selected = true,
                                 .figures = vrk_unknown_figures};
    return process;
}

void vrk_sample_note(vrk_sample *sample, const char *format, ...)
{
    if (sample->note_count < VRK_MOST_NOTES) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(sample->notes[sample->note_count++], VRK_NOTE_SIZE, format, arguments);
        va_end(arguments);
    }
}

void vrk_sample_destroy(vrk_sample *sample)
{
    free(sample->gpus);
    free(sample->processes);
    memset(sample, 0, sizeof *sample);
}

vrk_short_text vrk_sample_time(const vrk_sample *sample)
{
    vrk_short_text time = {""};
    struct tm parts;
    strftime(time.text, sizeof time.text, "%Y-%m-%dT%H:%M:%S",
             gmtime_r(&sample->time.tv_sec, &parts));
    vrk_append(time.text, sizeof time.text, ".%03ldZ", sample->time.tv_nsec / 1000000);
    return time;
}
