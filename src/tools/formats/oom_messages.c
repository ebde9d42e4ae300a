/* Terminals wrap a message anywhere, even within a number. So the text is squeezed, to lower case
 * with no blanks, colours or prefixes, and phrases are matched against that. */
#include "tools/formats/oom_messages.h"

#include "base/size.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    WINDOW = 65536,
    LOOKAHEAD = 1024, /* more than any phrase matches */
    LONGEST_PREFIX = 256,
    LONGEST_TAG = 32,
    LONGEST_GAP = 160,
    REACH = 1200 /* of a message, in squeezed bytes */
};

/* In a phrase, a capital letter is a figure, blanks are for the reader, and * is any short text. */
static const char figure_letters[] = "RTFAVCLPBODI";
enum {
    PID = VRK_FIGURE_COUNT
};

typedef enum role {
    OPENS,
    OPENS_UNLESS_OPEN, /* it restates a message of that source, if one came before */
    ADDS,
    ADDS_FROM_AFAR, /* a dump of any length may come between */
    NAMES_PROCESS,
    TELLS_OF_FAULT
} role;

typedef struct phrase {
    vrk_message_source source;
    role role;
    const char *text;
    unsigned traits;
} phrase;

/* Where two match at one place, the first counts. */
static const phrase phrases[] = {
    {VRK_FROM_HOST, OPENS, "you tried to allocate R", 0},
    {VRK_FROM_PYTORCH, OPENS, "tried to allocate more than R", 0},
    {VRK_FROM_PYTORCH, OPENS, "tried to allocate R", 0},
    {VRK_FROM_PYTORCH, ADDS, "(gpu D;", 0},
    {VRK_FROM_PYTORCH, ADDS, "T total capacity", 0},
    {VRK_FROM_PYTORCH, ADDS, "A already allocated", 0},
    {VRK_FROM_PYTORCH, ADDS, "F free", 0},
    {VRK_FROM_PYTORCH, ADDS, "C cached", 0},
    {VRK_FROM_PYTORCH, ADDS, "L allowed", 0},
    {VRK_FROM_PYTORCH, ADDS, "V reserved in total", 0},
    {VRK_FROM_PYTORCH, ADDS, "max_split_size_mb", VRK_HAS_MAX_SPLIT},
    {VRK_FROM_PYTORCH, ADDS, "gpu D has", 0},
    {VRK_FROM_PYTORCH, ADDS, "total capac* of T", VRK_HAS_MAX_SPLIT | VRK_HAS_EXPANDABLE},
    {VRK_FROM_PYTORCH, ADDS, "F is free", 0},
    {VRK_FROM_PYTORCH, ADDS, "this process has O memory", 0},
    {VRK_FROM_PYTORCH, NAMES_PROCESS, "process I has O memory", 0},
    {VRK_FROM_PYTORCH, ADDS, "A is allocated by", 0},
    {VRK_FROM_PYTORCH, ADDS, "P allocated in private pools", 0},
    {VRK_FROM_PYTORCH, ADDS, "C is reserved by", 0},

    {VRK_FROM_PYTORCH_ASYNC, OPENS, "on device D would exceed allowed memory", 0},
    {VRK_FROM_PYTORCH_ASYNC, OPENS, "would exceed allowed memory", 0},
    {VRK_FROM_PYTORCH_ASYNC, ADDS, "currently allocated: A", 0},
    {VRK_FROM_PYTORCH_ASYNC, ADDS, "requested: R", 0},
    {VRK_FROM_PYTORCH_ASYNC, ADDS, "device limit: T", 0},
    {VRK_FROM_PYTORCH_ASYNC, ADDS, "(according to cuda): F", 0},
    {VRK_FROM_PYTORCH_ASYNC, ADDS, "memory fraction): L", 0},

    {VRK_FROM_VRAMKEEP, OPENS, "out of memory: cannot allocate *(R) on device D", 0},
    {VRK_FROM_HOST, OPENS, "out of memory: cannot allocate *(R) of", 0},
    {VRK_FROM_VRAMKEEP, ADDS, "the device has T in all, F free", 0},
    {VRK_FROM_VRAMKEEP, ADDS, "vramkeep has A allocated and C cached", 0},
    {VRK_FROM_VRAMKEEP, ADDS, "our limit of L", VRK_SAYS_LIMIT},
    {VRK_FROM_VRAMKEEP, ADDS, "cause: B of freed memory", 0},
    {VRK_FROM_VRAMKEEP, ADDS, "cause: fragmentation", VRK_SAYS_FRAGMENTATION},
    {VRK_FROM_VRAMKEEP, ADDS, "page_size_mb:2", VRK_USES_EXPANDABLE},
    {VRK_FROM_VRAMKEEP, ADDS, "scattered over the pages", VRK_USES_EXPANDABLE},

    {VRK_FROM_CUPY, OPENS, "out of memory allocating R (allocated so far: V", 0},
    {VRK_FROM_CUPY, OPENS, "out of memory to allocate R", 0},
    {VRK_FROM_CUPY, ADDS, "limit set to: L", 0},
    {VRK_FROM_CUPY, ADDS, "limit set to L", 0},

    {VRK_FROM_XLA, OPENS, "ran out of memory trying to allocate R", 0},
    {VRK_FROM_XLA, OPENS_UNLESS_OPEN, "out of memory while trying to allocate R", 0},
    {VRK_FROM_XLA, OPENS_UNLESS_OPEN, "out of memory allocating R", 0},
    {VRK_FROM_XLA, OPENS_UNLESS_OPEN, "failed to allocate request for R", 0},
    {VRK_FROM_XLA, OPENS_UNLESS_OPEN, "oom when allocating tensor", 0},
    {VRK_FROM_XLA, OPENS, "failed to allocate *(R) from device", VRK_IS_ONLY_A_WARNING},
    {VRK_FROM_XLA, ADDS, "this is not a failure", VRK_IS_ONLY_A_WARNING},
    {VRK_FROM_XLA, ADDS_FROM_AFAR, "total of in-use chunks: A", 0},
    {VRK_FROM_XLA, ADDS_FROM_AFAR, "total_region_allocated_bytes_: V memory_limit_: L avail", 0},
    {VRK_FROM_XLA, ADDS_FROM_AFAR, "total bytes in pool: V memory_limit_: L avail", 0},
    {VRK_FROM_XLA, ADDS_FROM_AFAR, "limit: L inuse: A maxinuse", 0},

    {VRK_FROM_RMM, OPENS, "std::bad_alloc: out_of_memory", 0},
    {VRK_FROM_RMM, OPENS, "std::bad_alloc: cuda error", 0},
    {VRK_FROM_RMM, OPENS_UNLESS_OPEN, "rmm failure at", 0},
    {VRK_FROM_RMM, OPENS_UNLESS_OPEN, "(failed to allocate R)", 0},
    {VRK_FROM_RMM, OPENS_UNLESS_OPEN, "maximum pool size exceeded", VRK_SAYS_LIMIT},
    {VRK_FROM_RMM, ADDS, "exceeded memory limit", VRK_SAYS_LIMIT},
    {VRK_FROM_RMM, ADDS, "current/max/try size = V, L,", 0},

    {VRK_FROM_GGML, OPENS, "allocating R on device D: *malloc failed", 0},
    {VRK_FROM_GGML, OPENS_UNLESS_OPEN, "failed to allocate cuda D buffer of size R", 0},

    {VRK_FROM_CUDA, OPENS, "cuda error: out of memory", 0},
    {VRK_FROM_CUDA, OPENS, "cuda out of memory", 0},
    {VRK_FROM_CUDA, OPENS, "cudamalloc failed: out of memory", 0},
    {VRK_FROM_CUDA, OPENS, "cudaerrormemoryallocation", 0},
    {VRK_FROM_CUDA, OPENS, "cuda_error_out_of_memory", 0},
    {VRK_FROM_CUDA, OPENS, "_status_alloc_failed", 0},
    {VRK_FROM_CUDA, TELLS_OF_FAULT, "illegal memory access", 0},
};

typedef struct scanner {
    vrk_oom_messages *found;
    vrk_oom_message open;
    vrk_oom_message bare; /* the last with no source of its own, which counts only if alone */
    bool is_open;
    size_t open_until;
    size_t passed; /* squeezed bytes before the window */
    size_t length;
    size_t line;
    bool starts_phrase[256];
    char text[WINDOW + 1];
    size_t lines[WINDOW];
} scanner;

/* A comma counts only between groups of three digits. */
static bool scan_number(const char **text, double *number)
{
    char digits[40];
    size_t count = 0;
    const char *at = *text;
    for (; count + 1 < sizeof digits; at++) {
        if (vrk_is_digit(*at) || (count > 0 && *at == '.' && vrk_is_digit(at[1]))) {
            digits[count++] = *at;
        } else if (count == 0 || *at != ',' || strspn(at + 1, "0123456789") != 3) {
            break;
        }
    }
    digits[count] = '\0';
    const char *rest = digits;
    *text = at;
    return vrk_scan_decimal(&rest, number) && !*rest;
}

static double scan_unit(const char **text)
{
    static const char *const units[][2] = {{"bytes", "b"}, {"kib", "kb"}, {"mib", "mb"},
                                           {"gib", "gb"},  {"tib", "tb"}, {"pib", "pb"},
                                           {"eib", "eb"}};
    double worth = 1;
    for (size_t i = 0; i < VRK_COUNT(units); i++) {
        for (size_t j = 0; j < 2; j++) {
            if (!strncmp(*text, units[i][j], strlen(units[i][j]))) {
                *text += strlen(units[i][j]);
                return worth;
            }
        }
        worth *= 1024;
    }
    return 0;
}

typedef struct match {
    unsigned known;
    size_t figures[PID + 1];
} match;

/* A figure that begins a phrase needs its unit, or any "3 free" would pass for one. */
static bool scan_figure(const char **text, size_t figure, bool needs_unit, match *m)
{
    double number;
    if (!scan_number(text, &number)) {
        return false;
    }
    double unit = figure >= VRK_FIGURE_DEVICE ? 1 : scan_unit(text);
    number *= unit > 0 ? unit : 1;
    m->figures[figure] = number < 0x1p62 ? (size_t)number : (size_t)1 << 62;
    m->known |= 1U << figure;
    return unit > 0 || !needs_unit;
}

/* Gives the end of the match, or NULL. */
static const char *match_phrase(const char *pattern, const char *text, bool is_start, match *m)
{
    for (; *pattern; pattern++, is_start = false) {
        if (*pattern == '*') {
            for (size_t gap = 0; gap < LONGEST_GAP && text[gap]; gap++) {
                const char *end = match_phrase(pattern + 1, text + gap, false, m);
                if (end) {
                    return end;
                }
            }
            return NULL;
        }
        if (isupper((unsigned char)*pattern)) {
            size_t figure = (size_t)(strchr(figure_letters, *pattern) - figure_letters);
            if (!scan_figure(&text, figure, is_start, m)) {
                return NULL;
            }
        } else if (*pattern != ' ' && *pattern != *text++) {
            return NULL;
        }
    }
    return text;
}

static int worth_of(const vrk_oom_message *message)
{
    bool is_whole = vrk_message_has(message, VRK_FIGURE_ALLOCATED) ||
                    vrk_message_has(message, VRK_FIGURE_RESERVED);
    return message->traits & VRK_IS_ONLY_A_WARNING
               ? 0
               : 1 + vrk_message_has(message, VRK_FIGURE_REQUESTED) + is_whole;
}

static void keep(vrk_oom_messages *found, const vrk_oom_message *message)
{
    if (found->count == 0 || worth_of(message) >= worth_of(&found->leading)) {
        found->leading = *message;
    }
    found->latest[found->count++ % VRK_MESSAGES_KEPT] = *message;
}

static bool applies(const scanner *s, const phrase *p, size_t at)
{
    if (p->role == OPENS || p->role == OPENS_UNLESS_OPEN || p->role == TELLS_OF_FAULT) {
        return true;
    }
    return s->is_open && s->open.source == p->source &&
           (p->role == ADDS_FROM_AFAR || s->passed + at < s->open_until);
}

static bool restates(const scanner *s, const phrase *p, size_t at)
{
    return p->role == OPENS_UNLESS_OPEN && s->is_open && s->open.source == p->source &&
           !(s->open.traits & VRK_IS_ONLY_A_WARNING) &&
           (s->passed + at < s->open_until || vrk_message_has(&s->open, VRK_FIGURE_LIMIT));
}

static void take(scanner *s, const phrase *p, const match *m, size_t at)
{
    vrk_oom_message *open = &s->open;
    if (p->source == VRK_FROM_CUDA) {
        s->found->has_illegal_access |= p->role == TELLS_OF_FAULT;
        if (p->role == OPENS) {
            s->bare = (vrk_oom_message){.source = VRK_FROM_CUDA, .line = s->lines[at]};
        }
        return;
    }
    if (p->role == NAMES_PROCESS) {
        if (open->process_count < VRK_MESSAGE_MOST_PROCESSES) {
            open->processes[open->process_count++] =
                (struct vrk_named_process){m->figures[PID], m->figures[VRK_FIGURE_THIS_PROCESS]};
        }
        return;
    }
    if ((p->role == OPENS || p->role == OPENS_UNLESS_OPEN) && !restates(s, p, at)) {
        if (s->is_open) {
            keep(s->found, open);
        }
        *open = (vrk_oom_message){.source = p->source, .line = s->lines[at]};
        s->is_open = true;
        s->open_until = s->passed + at + REACH;
    }
    for (size_t i = 0; i < VRK_FIGURE_COUNT; i++) {
        open->figures[i] = (m->known & ~open->known) >> i & 1 ? m->figures[i] : open->figures[i];
    }
    open->known |= m->known;
    open->traits |= p->traits;
}

/* Gives the place to go on from. */
static size_t scan_at(scanner *s, size_t at)
{
    const char *text = s->text + at;
    bool is_number = vrk_is_digit(*text);
    for (const phrase *p = phrases; p < phrases + VRK_COUNT(phrases); p++) {
        bool may_match = is_number ? p->text[0] >= 'A' && p->text[0] <= 'Z' : p->text[0] == *text;
        if (!may_match || !applies(s, p, at)) {
            continue;
        }
        match m = {0};
        const char *end = match_phrase(p->text, text, true, &m);
        if (end) {
            take(s, p, &m, at);
            return (size_t)(end - s->text);
        }
    }
    return at + (is_number ? strspn(text, "0123456789.") : 1);
}

static void scan_window(scanner *s, size_t lookahead)
{
    size_t at = 0;
    s->text[s->length] = '\0';
    while (at + lookahead < s->length) {
        at = s->starts_phrase[(unsigned char)s->text[at]] ? scan_at(s, at) : at + 1;
    }
    s->length -= at;
    s->passed += at;
    memmove(s->text, s->text + at, s->length);
    memmove(s->lines, s->lines + at, s->length * sizeof *s->lines);
}

/* Launchers start each line with the likes of "[rank3]:", "(Worker pid=7)", "3: " and "> ". */
static size_t prefix_length(const char *line)
{
    for (const char *at = line;;) {
        at += strspn(at, " \t>|");
        size_t digits = strspn(at, "0123456789");
        const char *close = *at == '[' ? strchr(at, ']') : *at == '(' ? strchr(at, ')') : NULL;
        size_t inside = close ? (size_t)(close - at) : 0;
        if (close && (*at == '[' ? inside < LONGEST_TAG : memmem(at, inside, "pid=", 4) != NULL)) {
            at = close + 1 + (close[1] == ':');
        } else if (digits > 0 && at[digits] == ':' && at[digits + 1] == ' ') {
            at += digits + 1;
        } else if (!strncmp(at, "E  ", 3)) {
            at++;
        } else {
            return (size_t)(at - line);
        }
    }
}

static void squeeze(scanner *s, const char *text)
{
    for (; *text; text++) {
        if (text[0] == '\\' && (text[1] == 'n' || text[1] == 't')) {
            text++; /* the message is inside a quoted string */
        } else if (*text > ' ' && *text < '\177' && *text != '*' && *text != '`') {
            s->lines[s->length] = s->line;
            s->text[s->length++] = (char)tolower((unsigned char)*text);
        }
        if (s->length == WINDOW) {
            scan_window(s, LOOKAHEAD);
        }
    }
}

static int next_uncoloured(FILE *in)
{
    int c = getc_unlocked(in);
    while (c == '\033' && (c = getc_unlocked(in)) == '[') {
        do {
            c = getc_unlocked(in);
        } while (c >= ' ' && c < '@');
        c = c >= '@' ? getc_unlocked(in) : c;
    }
    return c;
}

static void squeeze_all(scanner *s, FILE *in)
{
    char piece[LONGEST_PREFIX + 2];
    size_t length = 0;
    bool starts_line = true;
    for (int c = 0; c != EOF;) {
        c = next_uncoloured(in);
        bool ends_line = c == EOF || c == '\n' || c == '\r';
        if (!ends_line && c != '\0') {
            piece[length++] = (char)c;
        }
        if (ends_line || length > LONGEST_PREFIX || (length == LONGEST_PREFIX && c != '\\')) {
            piece[length] = '\0';
            squeeze(s, piece + (starts_line ? prefix_length(piece) : 0));
            length = 0;
            starts_line = ends_line;
            s->line += c == '\n';
        }
    }
}

vrk_status vrk_find_oom_messages(FILE *in, vrk_oom_messages *found)
{
    scanner *s = calloc(1, sizeof *s);
    if (!s) {
        return vrk_fail_host_memory();
    }
    *found = (vrk_oom_messages){0};
    s->found = found;
    s->line = 1;
    for (size_t i = 0; i < VRK_COUNT(phrases); i++) {
        s->starts_phrase[(unsigned char)phrases[i].text[0]] = true;
    }
    memset(&s->starts_phrase['0'], true, 10);
    squeeze_all(s, in);
    scan_window(s, 0);
    if (s->is_open) {
        keep(found, &s->open);
    } else if (s->bare.line) {
        keep(found, &s->bare);
    }
    free(s);
    return VRK_OK;
}
