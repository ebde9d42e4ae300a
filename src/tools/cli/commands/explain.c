#include "tools/cli/recordings.h"
#include "tools/explain/explanation.h"

#include <string.h>
#include <unistd.h>

enum {
    JSON
};

enum {
    BAR_WIDTH = 60,
    TEXT_WIDTH = 96
};

static void print_wrapped(const char *label, const char *text)
{
    int column = printf("\n%s", label) - 1;
    for (size_t length; *text; text += length + strspn(text + length, " ")) {
        length = strcspn(text, " ");
        if (column + 1 + (int)length > TEXT_WIDTH) {
            column = 0;
            putchar('\n');
        }
        column += printf("%s%.*s", column ? " " : "", (int)length, text);
    }
    putchar('\n');
}

/* The whole is the device; or the allocator's limit, where the message gives no more. */
static void print_bar(const vrk_explanation *e)
{
    const size_t *figures = e->message.figures;
    bool is_whole = e->has_whole_device;
    size_t pools = vrk_min(figures[VRK_FIGURE_IN_POOLS], figures[VRK_FIGURE_ALLOCATED]);
    bool tells_apart = vrk_message_has(&e->message, VRK_FIGURE_ALLOCATED);
    const struct {
        char sign;
        const char *label;
        size_t bytes;
    } parts[] = {
        {'#', tells_apart ? "allocated" : "held by the allocator",
         figures[tells_apart ? VRK_FIGURE_ALLOCATED : VRK_FIGURE_RESERVED] - pools},
        {'g', "idle in private pools", pools},
        {'+', "reserved but unused", figures[VRK_FIGURE_CACHED]},
        {'o', "held outside this allocator", e->outside},
        {'.', is_whole ? "free" : "left under the limit",
         is_whole ? figures[VRK_FIGURE_FREE]
                  : vrk_excess(figures[VRK_FIGURE_LIMIT], figures[VRK_FIGURE_RESERVED])},
    };
    double sum = 0;
    for (size_t i = 0; i < VRK_COUNT(parts); i++) {
        sum += (double)parts[i].bytes;
    }
    if (sum == 0 || !(is_whole || vrk_message_has(&e->message, VRK_FIGURE_LIMIT))) {
        return;
    }
    printf("\n  [");
    double so_far = 0;
    for (size_t i = 0, drawn = 0; i < VRK_COUNT(parts); i++) {
        so_far += (double)parts[i].bytes;
        for (; (double)drawn + 0.5 < so_far / sum * BAR_WIDTH; drawn++) {
            putchar(parts[i].sign);
        }
    }
    printf("] %s\n\n", vrk_bytes(figures[is_whole ? VRK_FIGURE_TOTAL : VRK_FIGURE_LIMIT]).text);
    for (size_t i = 0; i < VRK_COUNT(parts); i++) {
        if (parts[i].bytes > 0 || parts[i].sign == '#' || parts[i].sign == '.') {
            printf("  %c %-28s %11s\n", parts[i].sign, parts[i].label,
                   vrk_bytes(parts[i].bytes).text);
        }
    }
}

static void print_explanation(const vrk_explanation *e)
{
    const vrk_oom_message *message = &e->message;
    bool has_size = vrk_message_has(message, VRK_FIGURE_REQUESTED);
    printf("Line %zu: %s could not allocate %s", message->line, vrk_source_name(message->source),
           has_size ? vrk_bytes(message->figures[VRK_FIGURE_REQUESTED]).text : "memory");
    if (vrk_message_has(message, VRK_FIGURE_DEVICE)) {
        printf(" on GPU %zu", message->figures[VRK_FIGURE_DEVICE]);
    }
    printf(".\n");
    print_bar(e);
    print_wrapped("Cause:", e->meaning);
    print_wrapped("", e->settings);
    print_wrapped("Next:", e->next_step);
}

static void emit_figures(vrk_emitter *emitter, const vrk_explanation *e)
{
    static const char *const keys[VRK_FIGURE_COUNT] = {
        "requested_bytes", "total_bytes",   "free_bytes",  "allocated_bytes",
        "reserved_bytes",  "cached_bytes",  "limit_bytes", "private_pool_bytes",
        "busy_bytes",      "process_bytes", "device"};
    vrk_emit_text(emitter, "cause", NULL, vrk_cause_key(e->finding.cause));
    vrk_emit_text(emitter, "source", NULL, vrk_source_key(e->message.source));
    vrk_emit_count(emitter, "line", NULL, (int64_t)e->message.line);
    for (vrk_figure figure = 0; figure < VRK_FIGURE_COUNT; figure++) {
        if (vrk_message_has(&e->message, figure)) {
            vrk_emit_bytes(emitter, keys[figure], NULL, e->message.figures[figure]);
        } else {
            vrk_emit_null(emitter, keys[figure], NULL, "");
        }
    }
    if (e->has_whole_device) {
        vrk_emit_bytes(emitter, "outside_bytes", NULL, e->outside);
    } else {
        vrk_emit_null(emitter, "outside_bytes", NULL, "");
    }
}

static void emit_help(vrk_emitter *emitter, const char *key, vrk_help help)
{
    if (help == VRK_HELP_UNKNOWN) {
        vrk_emit_null(emitter, key, NULL, "");
    } else {
        vrk_emit_bool(emitter, key, NULL, help == VRK_HELP_MAYBE);
    }
}

static void emit_others(vrk_emitter *emitter, const vrk_oom_messages *found, vrk_oom_cause cause)
{
    vrk_emit_count(emitter, "message_count", NULL, (int64_t)found->count);
    if (found->count > 1) {
        vrk_emit_note(emitter,
                      "\nOf the log's %zu messages, this is the last with the most figures.",
                      found->count);
    }
    unsigned causes_told = 1U << cause | 1;
    vrk_emit_list(emitter, "messages", NULL);
    for (size_t i = vrk_excess(found->count, VRK_MESSAGES_KEPT); i < found->count; i++) {
        vrk_explanation other;
        vrk_explain(&found->latest[i % VRK_MESSAGES_KEPT], &other);
        vrk_emit_row(emitter, NULL, NULL);
        emit_figures(emitter, &other);
        vrk_emit_end(emitter);
        if (!(causes_told >> other.finding.cause & 1)) {
            vrk_emit_note(emitter, "Line %zu has another cause. %s", other.message.line,
                          other.meaning);
        }
        causes_told |= 1U << other.finding.cause;
    }
    vrk_emit_end(emitter);
}

static vrk_status read_messages(const char *path, vrk_oom_messages *found)
{
    vrk_input input;
    if (!strcmp(path, "-") && isatty(STDIN_FILENO)) {
        fputs("Paste the message, then press Ctrl-D on a new line.\n", stderr);
    }
    VRK_TRY(vrk_input_open(path, &input));
    const vrk_file_format *format = vrk_format_of_input(&input);
    VRK_TRY(vrk_input_close(&input, vrk_find_oom_messages(input.bytes, found)));
    if (found->count > 0) {
        return VRK_OK;
    }
    const char *hint = format->sniff && !format->read ? "; vramkeep report draws such a log"
                       : found->has_illegal_access
                           ? "; it tells of an illegal memory access, for which see debug:True"
                           : "; for a recording or a snapshot, use vramkeep tune";
    return vrk_refuse("%s has no out-of-memory message that is known here%s", input.name.text,
                      hint);
}

static int run(const vrk_arguments *arguments)
{
    static vrk_oom_messages found;
    if (read_messages(arguments->operand_count ? arguments->operands[0] : "-", &found) != VRK_OK) {
        return vrk_cli_fail();
    }
    vrk_explanation e;
    vrk_explain(&found.leading, &e);
    vrk_emitter emitter = vrk_cli_start_output(arguments->flags[JSON]);
    if (!arguments->flags[JSON]) {
        print_explanation(&e);
    }
    emit_figures(&emitter, &e);
    emit_help(&emitter, "max_split_size_can_help", e.max_split);
    emit_help(&emitter, "expandable_segments_can_help", e.expandable);
    vrk_emit_text(&emitter, "meaning", NULL, e.meaning);
    vrk_emit_text(&emitter, "next_step", NULL, e.next_step);
    emit_others(&emitter, &found, e.finding.cause);
    return vrk_cli_finish_output(&emitter, VRK_EXIT_SUCCESS);
}

const vrk_command vrk_explain_command = {
    .name = "explain",
    .operands = "[FILE]",
    .summary = "Say what an out-of-memory message in a log means",
    .most_operands = 1,
    .flags = {[JSON] = VRK_JSON_FLAG},
    .run = run,
};
