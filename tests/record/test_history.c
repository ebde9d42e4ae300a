/* Recording, explaining and debugging, on the simulated device. */
#include "suite.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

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
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        dup2(open(errors, O_WRONLY | O_CREAT | O_TRUNC, 0600), STDERR_FILENO);
        program();
        exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

int main(void)
{
    return run_path_tests() | run_file_tests() | run_snapshot_tests() | run_holder_tests() |
           run_debug_tests();
}
