/* The log: a row for each GPU and process at each refresh. */
#include "base/size.h"
#include "base/text.h"
#include "tools/top/output/output.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Columns are fixed for a format, so this list does not follow the table of figures. */
/* clang-format off */
#define LOGGED(X)                                                                           \
    X(used_bytes) X(total_bytes) X(allocated_bytes) X(reserved_bytes) X(fragmented_bytes)   \
    X(peak_allocated_bytes) X(ooms) X(utilization_percent) X(temperature_c) X(fan_percent)  \
    X(power_watts) X(ecc_errors) X(cpu_percent) X(host_bytes)
/* clang-format on */

#define TITLE(key) #key ","
#define HEADER \
    "format,time,scope,device,uuid,name,pid,user,command," LOGGED(TITLE) "simulated,marks"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
    LONGEST_ROW = 8192
};

static bool has_our_header(int file)
{
    char start[sizeof BYTE_ORDER_MARK + sizeof HEADER] = "";
    if (pread(file, start, sizeof start - 1, 0) < 0) {
        return false;
    }
    size_t bom = strlen(BYTE_ORDER_MARK);
    start[strcspn(start, "\r\n")] = '\0';
    return strcmp(start + (strncmp(start, BYTE_ORDER_MARK, bom) ? 0 : bom), HEADER) == 0;
}

/* A full disk or a power cut can leave half a row, which must not swallow the next. */
static void end_torn_row(FILE *log, off_t size)
{
    char tail[LONGEST_ROW];
    off_t start = size > LONGEST_ROW ? size - LONGEST_ROW : 0;
    ssize_t end = pread(fileno(log), tail, sizeof tail, start);
    bool is_quoted = false;
    ssize_t at = end;
    for (; at > 0 && tail[at - 1] != '\n'; at--) {
        is_quoted ^= tail[at - 1] == '"';
    }
    if (at < end) {
        fputs(is_quoted ? "\"\n" : "\n", log);
    }
}

static vrk_status prepare(FILE *log, const char *path)
{
    struct stat status;
    if (fstat(fileno(log), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0) {
        fputs(HEADER "\n", log);
    } else if (log != stdout) {
        if (!has_our_header(fileno(log))) {
            return vrk_fail(VRK_ERROR_INVALID_ARGUMENT,
                            "%s does not start with the header of this log, and is left as it is: "
                            "name a new file",
                            vrk_show(path, strlen(path)).text);
        }
        end_torn_row(log, status.st_size);
    }
    return vrk_flush(log, path);
}

vrk_status vrk_csv_open(const char *path, FILE **log)
{
    /* To open a pipe for reading too would hide the end of its reader. */
    struct stat status;
    bool is_file = stat(path, &status) == 0 && S_ISREG(status.st_mode);
    *log = strcmp(path, "-") == 0 ? stdout : fopen(path, is_file ? "a+e" : "ae");
    return *log ? prepare(*log, path) : vrk_fail_to_write(path);
}

/* A spreadsheet would take text that starts with a sign as a formula. */
static void put_text(FILE *log, const char *text)
{
    vrk_shown_text shown = vrk_show(text, strlen(text));
    char first = shown.text[strspn(shown.text, " ")];
    if (*text) {
        fputs(first && strchr("=+-@", first) ? "\"'" : "\"", log);
        for (const char *next = shown.text; *next; next++) {
            if (*next == '"') {
                fputc('"', log);
            }
            fputc(*next, log);
        }
        fputc('"', log);
    }
    fputc(',', log);
}

static void put_figure(FILE *log, double figure)
{
    fprintf(log, "%s,", isnan(figure) ? "" : vrk_decimal(figure, 1).text);
}

/* With no process, the GPU's own row. */
static void put_row(FILE *log, const vrk_sample *sample, const vrk_gpu_row *gpu,
                    const vrk_process_row *process)
{
    const vrk_figures *figures = process ? &process->figures : &gpu->figures;
    fprintf(log, VRK_TOP_FORMAT ",%s,%s,%d,", vrk_sample_time(sample).text,
            process ? "process" : "gpu", process ? process->device : gpu->device);
    put_text(log, gpu->uuid);
    put_text(log, gpu->name);
    put_figure(log, process ? (double)process->pid : NAN);
    put_text(log, process ? process->user : "");
    put_text(log, process ? process->command : "");
#define PUT(key) put_figure(log, figures->key);
    LOGGED(PUT)
    fprintf(log, "%s,%s\n",
            (process ? process->is_simulated : gpu->is_simulated) ? "true" : "false",
            vrk_flag_words(process ? process->flags : gpu->flags).text);
}

vrk_status vrk_write_csv(FILE *log, const char *path, const vrk_sample *sample)
{
    for (size_t i = 0; i < sample->gpu_count; i++) {
        if (sample->gpus[i].is_selected) {
            put_row(log, sample, &sample->gpus[i], NULL);
            VRK_TRY(vrk_flush(log, path));
        }
    }
    for (size_t i = 0; i < sample->process_count; i++) {
        const vrk_process_row *process = &sample->processes[i];
        if (process->is_selected) {
            put_row(log, sample, &sample->gpus[process->gpu], process);
            VRK_TRY(vrk_flush(log, path));
        }
    }
    return VRK_OK;
}
