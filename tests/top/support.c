#include "top/support.h"

#include "base/text.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

int start_program(const char *settings, void (*work)(void))
{
    int ready[2];
    char byte = 0;
    assert_int_equal(pipe(ready), 0);
    fflush(NULL);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        /* A failed assertion must end this process, and not return to its copy of the runner. */
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        configure("%s", settings);
        work();
        assert_int_equal(write(ready[1], &byte, 1), 1);
        for (;;) {
            pause();
        }
    }
    close(ready[1]);
    assert_int_equal(read(ready[0], &byte, 1), 1);
    close(ready[0]);
    return child;
}

void kill_program(int pid)
{
    assert_int_equal(kill(pid, SIGKILL), 0);
    assert_int_equal(waitpid(pid, NULL, 0), pid);
}

const char *text_of(int number)
{
    static char texts[8][16];
    static size_t next;
    char *text = texts[next++ % VRK_COUNT(texts)];
    snprintf(text, sizeof texts[0], "%d", number);
    return text;
}

void describe_machine(const char *format, ...)
{
    char *text;
    char value[600];
    va_list arguments;
    va_start(arguments, format);
    assert_true(vasprintf(&text, format, arguments) > 0);
    va_end(arguments);
    const char *path = scratch_path("machine");
    assert_int_equal(rename(scratch_file("machine.part", text, strlen(text)), path), 0);
    free(text);
    snprintf(value, sizeof value, "@%s", path);
    setenv("FAKE_NVML", value, 1);
}

const char *made_up_proc(void)
{
    if (mkdir(scratch_path("proc"), 0700) == 0) {
        scratch_file("proc/uptime", "1000.00 1.00\n", 13);
    }
    return scratch_path("proc");
}

static const char *place_of(int pid, const char *name)
{
    static char path[600];
    snprintf(path, sizeof path, "%s/%d/%s", made_up_proc(), pid, name);
    return path;
}

VRK_PRINTF(3, 4) static void write_file(int pid, const char *name, const char *format, ...)
{
    FILE *file = fopen(place_of(pid, name), "w");
    assert_non_null(file);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fclose(file);
}

/* It started 100 s after boot, is of user 54321, and has 256 pages resident. */
void make_up_process(int pid, const char *program, char state, int cpu_seconds)
{
    long second = sysconf(_SC_CLK_TCK);
    mkdir(place_of(pid, ""), 0700);
    mkdir(place_of(pid, "fd"), 0700);
    write_file(pid, "stat",
               "%d (%s) %c 1 1 1 0 -1 4194304 0 0 0 0 %ld 0 0 0 20 0 1 0 %ld 9999 256 0\n", pid,
               program, state, cpu_seconds * second, 100 * second);
    write_file(pid, "status", "Name:\tx\nUid:\t54321\t54321\t54321\t54321\nNSpid:\t%d\n", pid);
    write_file(pid, "cmdline", state == 'Z' ? "%.0s" : "%s%c--fast%c", program, 0, 0);
}

void make_up_link(int pid, int descriptor, const char *target)
{
    char name[32];
    snprintf(name, sizeof name, "fd/%d", descriptor);
    assert_int_equal(symlink(target, place_of(pid, name)), 0);
}

const vrk_process_row *row_of(const vrk_sample *sample, int pid)
{
    for (size_t i = 0; i < sample->process_count; i++) {
        if (sample->processes[i].pid == pid) {
            return &sample->processes[i];
        }
    }
    return NULL;
}

const json_t *item_at(const json_t *object, const char *list, size_t index)
{
    const json_t *item = json_array_get(json_object_get(object, list), index);
    assert_non_null(item);
    return item;
}

size_t length_of(const json_t *object, const char *list)
{
    assert_true(json_is_array(json_object_get(object, list)));
    return json_array_size(json_object_get(object, list));
}

const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    assert_non_null(text);
    return text;
}

bool is_unknown(const json_t *object, const char *key)
{
    return json_is_null(json_object_get(object, key));
}

const char *words_of(const json_t *object, const char *list)
{
    static char words[4096];
    *words = '\0';
    for (size_t i = 0; i < length_of(object, list); i++) {
        vrk_append(words, sizeof words, "%s%s", i ? " " : "",
                   json_string_value(item_at(object, list, i)));
    }
    return words;
}

const char *contents_of(const char *path)
{
    static char text[65536];
    FILE *file = fopen(path, "r");
    text[file ? fread(text, 1, sizeof text - 1, file) : 0] = '\0';
    if (file) {
        fclose(file);
    }
    return text;
}
