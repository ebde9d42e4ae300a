/* Recording, explaining and debugging, on the simulated device. */
#include "suite.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PATIENCE_MS = 60000
};

const char *text_of(const char *path)
{
    static char *text;
    static size_t capacity;
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    bool is_empty = getdelim(&text, &capacity, '\0', file) < 0;
    fclose(file);
    return is_empty ? "" : text;
}

vrk_recording load(const char *path, int device)
{
    vrk_input input;
    vrk_recording recording = {0};
    if (vrk_input_open(path, &input) != VRK_OK ||
        vrk_recording_read(&input, device, &recording) != VRK_OK) {
        fail_msg("%s", vrk_error_draft());
    }
    return recording;
}

void churn(size_t pairs)
{
    for (size_t i = 0; i < pairs; i++) {
        assert_ok(vrk_free(allocate(1 + i % 5000, NULL)));
    }
}

size_t count_steps(const char *path, int device)
{
    vrk_recording recording = load(path, device);
    size_t count = recording.step_count;
    vrk_recording_destroy(&recording);
    return count;
}

void *allocate_tagged(size_t size, const char *tag)
{
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.tag = tag;
    assert_ok(vrk_malloc_ex(&pointer, size, NULL, &options));
    return pointer;
}

int run_to_exit(void (*program)(void))
{
    const char *errors = scratch_path("stderr");
    fflush(NULL);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        dup2(open(errors, O_WRONLY | O_CREAT | O_TRUNC, 0600), STDERR_FILENO);
        program();
        exit(0);
    }
    /* An alarm could not end a child whose only thread blocks signals. */
    int status;
    for (int waited_ms = 0; waitpid(child, &status, WNOHANG) == 0; waited_ms++) {
        usleep(1000);
        if (waited_ms == PATIENCE_MS) {
            kill(child, SIGKILL);
        }
    }
    return status;
}

int main(void)
{
    return run_path_tests() | run_file_tests() | run_snapshot_tests() | run_holder_tests() |
           run_serving_tests() | run_debug_tests() | run_lifecycle_tests();
}
