#include "support/check.h"

#include "api/process.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

void check_status(vrk_status status, vrk_status expected, const char *file, int line)
{
    if (status != expected) {
        print_error("expected %s, but got %s: %s\n", vrk_status_name(expected),
                    vrk_status_name(status), status == VRK_OK ? "" : vrk_last_error());
        _fail(file, line);
    }
}

void check_contains(const char *text, const char *part, bool wanted, const char *file, int line)
{
    if ((strstr(text, part) != NULL) != wanted) {
        print_error("expected %s\"%s\" in: %s\n", wanted ? "" : "no ", part, text);
        _fail(file, line);
    }
}

void configure(const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    assert_ok(vrk_configure(text));
}

void *allocate(size_t size, vrk_stream stream)
{
    void *pointer;
    assert_ok(vrk_malloc(&pointer, size, stream));
    return pointer;
}

vrk_stats stats_of(int device)
{
    vrk_stats stats = {.struct_size = sizeof stats};
    assert_ok(vrk_get_stats(device, &stats));
    return stats;
}

vrk_pointer_info info_of(const void *pointer)
{
    vrk_pointer_info info = {.struct_size = sizeof info};
    assert_ok(vrk_get_pointer_info(pointer, &info));
    return info;
}

vrk_oom_info run_out(size_t size, vrk_stream stream)
{
    void *pointer;
    vrk_oom_info info = {.struct_size = sizeof info};
    assert_status(vrk_malloc(&pointer, size, stream), VRK_ERROR_OUT_OF_MEMORY);
    assert_null(pointer);
    assert_ok(vrk_last_oom(&info));
    return info;
}

void assert_consistent(void)
{
    vrk_allocator *allocator = vrk_process_allocator();
    VRK_EACH_CACHE (cache, allocator) {
        const char *flaw = vrk_cache_audit(cache);
        if (flaw) {
            fail_msg("device %d: %s", vrk_cache_device(cache), flaw);
        }
    }
}

static void log_warning(const char *message, void *user_data)
{
    warning_log *log = user_data;
    log->count++;
    vrk_append(log->text, sizeof log->text, "%s\n", message);
}

void gather_warnings(warning_log *log)
{
    *log = (warning_log){0};
    vrk_set_warning_callback(log_warning, log);
}

uint64_t random_next(uint64_t *state)
{
    uint64_t mixed = vrk_scatter(++*state);
    mixed = vrk_scatter(mixed ^ (mixed >> 31));
    return mixed ^ (mixed >> 29);
}

size_t random_below(uint64_t *state, size_t bound)
{
    return random_next(state) % bound;
}

size_t random_size(uint64_t *state, unsigned bits)
{
    size_t magnitude = (size_t)1 << random_below(state, bits);
    return magnitude + random_below(state, magnitude + 1);
}
