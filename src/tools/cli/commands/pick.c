/* vramkeep pick: choose GPUs with room, for CUDA_VISIBLE_DEVICES. */
#include "tools/pick/pick.h"
#include "base/text.h"
#include "tools/cli/cli.h"
#include "tools/top/monitor.h"

#include <string.h>
#include <time.h>

enum {
    NEED,
    COUNT,
    WAIT,
    TIMEOUT,
    JSON
};

#define SECONDS_BETWEEN_LOOKS 1.0

typedef struct wish {
    size_t need;
    size_t count;
    bool waits;
    double timeout; /* in seconds; 0 for none */
} wish;

static vrk_status read_wish(const char *const *flags, wish *w)
{
    *w = (wish){.count = 1, .waits = flags[WAIT] || flags[TIMEOUT]};
    VRK_TRY(flags[NEED] ? vrk_cli_size(flags[NEED], "--need", &w->need) : VRK_OK);
    if (flags[COUNT] && (!vrk_parse_size(flags[COUNT], 1, &w->count) || w->count < 1 ||
                         w->count > VRK_MAX_DEVICES)) {
        return vrk_refuse("--count is \"%s\", and must be a whole number from 1 to %d",
                          vrk_show(flags[COUNT], strlen(flags[COUNT])).text, VRK_MAX_DEVICES);
    }
    if (w->waits && !w->need) {
        return vrk_refuse("waiting needs --need SIZE, to say how much to wait for");
    }
    return flags[TIMEOUT] ? vrk_cli_seconds(flags[TIMEOUT], "--timeout", &w->timeout) : VRK_OK;
}

static bool is_met(const vrk_choices *choices, const wish *w)
{
    return choices->count >= w->count && choices->items[w->count - 1].free_bytes >= w->need;
}

static bool can_ever_be_met(const vrk_choices *choices, const wish *w)
{
    size_t large_enough = 0;
    for (size_t i = 0; i < choices->count; i++) {
        large_enough += choices->items[i].total_bytes >= w->need;
    }
    return large_enough >= w->count;
}

static void say_what_is_lacking(const vrk_choices *choices, const wish *w, const char *ending)
{
    fputs("vramkeep: ", stderr);
    if (choices->count < w->count) {
        fprintf(stderr, "%zu GPU%s wanted, and %zu can be chosen%s", w->count,
                w->count == 1 ? " is" : "s are", choices->count,
                getenv(VRK_VISIBLE_VARIABLE) ? " among those that " VRK_VISIBLE_VARIABLE " allows"
                                             : "");
    } else if (!can_ever_be_met(choices, w)) {
        fprintf(stderr, "%s as large as %s", w->count == 1 ? "no GPU is" : "too few GPUs are",
                vrk_bytes(w->need).text);
    } else {
        fprintf(stderr, "%s %s free; the %s has %s",
                w->count == 1 ? "no GPU has" : "too few GPUs have", vrk_bytes(w->need).text,
                w->count == 1 ? "best" : "last of the best",
                vrk_bytes(choices->items[w->count - 1].free_bytes).text);
    }
    fprintf(stderr, "%s\n", ending);
}

static vrk_status look_until_met(const vrk_picker *picker, const wish *w, vrk_choices *choices)
{
    double start = vrk_monitor_clock();
    for (bool is_first = true;; is_first = false) {
        VRK_TRY(vrk_picker_list(picker, w->count > 1, choices));
        double left =
            w->timeout > 0 ? start + w->timeout - vrk_monitor_clock() : SECONDS_BETWEEN_LOOKS;
        if (is_met(choices, w) || !w->waits || left <= 0 ||
            (is_first && !can_ever_be_met(choices, w))) {
            return VRK_OK;
        }
        if (is_first) {
            say_what_is_lacking(choices, w, ". Waiting");
        }
        double nap = left < SECONDS_BETWEEN_LOOKS ? left : SECONDS_BETWEEN_LOOKS;
        nanosleep(&(struct timespec){(time_t)nap, (long)((nap - (double)(time_t)nap) * 1e9)}, NULL);
    }
}

/* With no choice it prints nothing, which as the variable's value hides every GPU. */
static int print_choice(const char *json_flag, const vrk_choices *choices, const wish *w)
{
    size_t count = is_met(choices, w) ? w->count : 0;
    char value[VRK_MAX_DEVICES * sizeof choices->items->uuid] = "";
    vrk_emitter emitter = vrk_cli_start_output(json_flag);
    vrk_emit_list(&emitter, "gpus", NULL);
    for (size_t i = 0; i < count; i++) {
        const vrk_choice *gpu = &choices->items[i];
        vrk_append(value, sizeof value, "%s%s", i ? "," : "", gpu->uuid);
        vrk_emit_object(&emitter, NULL, NULL);
        vrk_emit_text(&emitter, "uuid", NULL, gpu->uuid);
        vrk_emit_text(&emitter, "name", NULL, gpu->name);
        vrk_emit_bytes(&emitter, "free_bytes", NULL, gpu->free_bytes);
        vrk_emit_bytes(&emitter, "total_bytes", NULL, gpu->total_bytes);
        vrk_emit_end(&emitter);
    }
    vrk_emit_end(&emitter);
    vrk_emit_text(&emitter, "visible_devices", NULL, value);
    if (count) {
        vrk_emit_note(&emitter, "%s", value);
    } else {
        say_what_is_lacking(choices, w, "");
    }
    return vrk_cli_finish_output(&emitter, count ? VRK_EXIT_SUCCESS : VRK_EXIT_NEGATIVE);
}

static int run(const vrk_arguments *arguments)
{
    wish w;
    vrk_picker picker;
    vrk_choices choices = {0};
    if (read_wish(arguments->flags, &w) != VRK_OK) {
        return vrk_cli_fail();
    }
    if (vrk_picker_open(&vrk_cli_warner, &picker) != VRK_OK) {
        vrk_cli_fail();
        return VRK_EXIT_NEGATIVE;
    }
    int exit_status = look_until_met(&picker, &w, &choices) == VRK_OK
                          ? print_choice(arguments->flags[JSON], &choices, &w)
                          : vrk_cli_fail();
    free(choices.items);
    vrk_picker_close(&picker);
    return exit_status;
}

const vrk_command vrk_pick_command = {
    .name = "pick",
    .operands = "",
    .summary = "Choose GPUs with room, for CUDA_VISIBLE_DEVICES",
    .flags = {[NEED] = {"need", "SIZE", "the memory that each must have free, such as 40GiB", 0},
              [COUNT] = {"count", "N", "how many to choose (default: 1)", 0},
              [WAIT] = {"wait", NULL, "wait until enough is free", 0},
              [TIMEOUT] = {"timeout", "TIME", "wait at most this long, such as 90s or 2h", 0},
              [JSON] = VRK_JSON_FLAG},
    .run = run,
};
