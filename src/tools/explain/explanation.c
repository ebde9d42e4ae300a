#include "tools/explain/explanation.h"

#include "base/text.h"
#include "heap/sizes.h"

#define FIGURE(name) (e->message.figures[VRK_FIGURE_##name])
#define HAS(name) vrk_message_has(&e->message, VRK_FIGURE_##name)
#define SHOWN(name) vrk_bytes(FIGURE(name)).text
#define SAY(part, ...) vrk_append(e->part, sizeof e->part, __VA_ARGS__)

#define LARGER_THAN_ANY_GPU (1024 * VRK_GIB)
#define SMALLER_BATCH "a smaller batch, lower precision or checkpointing"

static const struct {
    const char *key;
    const char *name;
    const char *raise_limit;
    const char *close_holes; /* NULL if it has the two settings */
    const char *use_less;
} sources[VRK_SOURCE_COUNT] = {
    [VRK_FROM_PYTORCH] = {"pytorch", "PyTorch",
                          "Raise the fraction given to torch.cuda.set_per_process_memory_fraction",
                          NULL,
                          "Hold less at once, by " SMALLER_BATCH ". To see what holds it, call "
                          "torch.cuda.memory._record_memory_history() at the start and "
                          "_dump_snapshot(\"run.pickle\") at the error, then vramkeep report"},
    [VRK_FROM_PYTORCH_ASYNC] = {"pytorch", "PyTorch with backend:cudaMallocAsync",
                                "Raise the fraction given to "
                                "torch.cuda.set_per_process_memory_fraction",
                                "Use backend:native, with expandable_segments:True",
                                "Hold less at once, by " SMALLER_BATCH},
    [VRK_FROM_VRAMKEEP] = {"vramkeep", "vramkeep", "Raise the limit that the message names", NULL,
                           "Hold less at once. To see what holds it, run with "
                           "record_file:run.trace,record_stacks:True, then vramkeep report"},
    [VRK_FROM_CUPY] = {"cupy", "CuPy", "Raise CUPY_GPU_MEMORY_LIMIT, or the pool's set_limit",
                       "Make long-lived arrays first",
                       "Drop arrays that are done with, or work in chunks"},
    [VRK_FROM_XLA] = {"xla", "TensorFlow or JAX",
                      "The limit is a share of what was free at the start: three quarters in JAX, "
                      "unless XLA_PYTHON_CLIENT_MEM_FRACTION says more, and nearly all in "
                      "TensorFlow. If it is near the size of the card, use a smaller batch. If "
                      "not, raise it, or end the process that was there first",
                      "Set TF_GPU_ALLOCATOR=cuda_malloc_async, or for JAX "
                      "XLA_PYTHON_CLIENT_ALLOCATOR=platform",
                      "Hold less at once, by " SMALLER_BATCH},
    [VRK_FROM_RMM] = {"rmm", "RMM",
                      "Raise maximum_pool_size. If none is set, the device itself is full: turn on "
                      "spilling, or use managed memory",
                      "Use RMM's async memory resource",
                      "Work in smaller partitions, or turn on spilling. With RMM's logging on, "
                      "vramkeep report draws the log"},
    [VRK_FROM_GGML] = {"ggml", "ggml", "", "",
                       "Put fewer layers on the GPU (-ngl), shorten the context (-c), or use a "
                       "smaller quantisation"},
    [VRK_FROM_CUDA] = {"cuda", "CUDA", "", "",
                       "If the program's own allocator holds it as cache, empty that first"},
    [VRK_FROM_HOST] = {"host", "the host", "", "", ""},
};

const char *vrk_source_key(vrk_message_source source)
{
    return sources[source].key;
}

const char *vrk_source_name(vrk_message_source source)
{
    return sources[source].name;
}

const char *vrk_cause_key(vrk_oom_cause cause)
{
    static const char *const keys[] = {"unknown",
                                       [VRK_OOM_LARGER_THAN_DEVICE] = "larger_than_device",
                                       [VRK_OOM_LIMIT] = "limit",
                                       [VRK_OOM_FRAGMENTATION] = "fragmentation",
                                       [VRK_OOM_HELD_OUTSIDE] = "held_outside",
                                       [VRK_OOM_FULL] = "full",
                                       [VRK_OOM_BUSY] = "busy",
                                       [VRK_OOM_REFUSED] = "refused"};
    return keys[cause];
}

static void set(vrk_explanation *e, vrk_figure figure, size_t bytes)
{
    e->message.figures[figure] = bytes;
    e->message.known |= 1U << figure;
}

static void complete_figures(vrk_explanation *e)
{
    if (HAS(LIMIT) && FIGURE(LIMIT) >= (HAS(TOTAL) ? FIGURE(TOTAL) : LARGER_THAN_ANY_GPU) &&
        !(e->message.traits & VRK_SAYS_LIMIT)) {
        e->message.known &= ~(1U << VRK_FIGURE_LIMIT);
    }
    if (HAS(ALLOCATED) && !HAS(RESERVED)) {
        if (HAS(CACHED)) {
            set(e, VRK_FIGURE_RESERVED, FIGURE(ALLOCATED) + FIGURE(CACHED));
        } else if (e->message.source == VRK_FROM_PYTORCH_ASYNC) {
            set(e, VRK_FIGURE_RESERVED, FIGURE(ALLOCATED));
        } else if (e->message.source == VRK_FROM_XLA && HAS(LIMIT)) {
            set(e, VRK_FIGURE_RESERVED, FIGURE(LIMIT)); /* it takes its whole pool at the start */
        }
    }
    if (HAS(ALLOCATED) && HAS(RESERVED)) {
        set(e, VRK_FIGURE_CACHED, vrk_excess(FIGURE(RESERVED), FIGURE(ALLOCATED)));
    }
    e->has_whole_device = HAS(TOTAL) && HAS(FREE) && HAS(CACHED) && FIGURE(TOTAL) > 0;
    if (e->has_whole_device) {
        e->outside = vrk_excess(FIGURE(TOTAL), FIGURE(FREE) + FIGURE(RESERVED));
    }
    if (e->message.source == VRK_FROM_VRAMKEEP) {
        e->message.traits |= VRK_HAS_MAX_SPLIT | VRK_HAS_EXPANDABLE;
    }
}

/* A device whose size is not given is taken as boundless, so only a limit can be to blame. */
static vrk_oom_finding apply_rule(const vrk_explanation *e)
{
    vrk_oom_info info = {.kind = VRK_MEMORY_DEVICE,
                         .device_total_bytes = HAS(TOTAL) ? FIGURE(TOTAL) : LARGER_THAN_ANY_GPU,
                         .device_free_bytes = e->has_whole_device ? FIGURE(FREE) : SIZE_MAX / 2,
                         .outside_bytes = e->outside,
                         .limit_bytes = HAS(LIMIT) ? FIGURE(LIMIT) : SIZE_MAX,
                         .allocated_bytes = FIGURE(ALLOCATED),
                         .reserved_bytes = FIGURE(RESERVED),
                         .cached_bytes = FIGURE(CACHED),
                         .busy_bytes = FIGURE(BUSY)};
    vrk_oom_demand demand = {.wanted = FIGURE(REQUESTED), .needed = FIGURE(REQUESTED)};
    demand.met_limit = e->message.traits & VRK_SAYS_LIMIT ||
                       (HAS(LIMIT) && FIGURE(RESERVED) + demand.needed > FIGURE(LIMIT));
    vrk_oom_finding found = vrk_oom_find_cause(&info, demand);
    if (found.cause != VRK_OOM_FRAGMENTATION && e->message.traits & VRK_SAYS_FRAGMENTATION) {
        /* It was under a limit, which the message does not give. */
        return (vrk_oom_finding){.cause = VRK_OOM_FRAGMENTATION, .holes_would_do = true};
    }
    return found.cause == VRK_OOM_REFUSED && !e->has_whole_device ? (vrk_oom_finding){0} : found;
}

static void describe_outside(vrk_explanation *e)
{
    SAY(meaning, "%s of the %s is held outside this allocator.", vrk_bytes(e->outside).text,
        SHOWN(TOTAL));
    size_t besides = vrk_excess(FIGURE(THIS_PROCESS), FIGURE(RESERVED));
    if (HAS(THIS_PROCESS) && FIGURE(THIS_PROCESS) <= FIGURE(TOTAL)) {
        SAY(meaning,
            " Of that, %s is in this very process, for its CUDA context and other libraries, and "
            "%s in others.",
            vrk_bytes(vrk_min(besides, e->outside)).text,
            vrk_bytes(vrk_excess(e->outside, besides)).text);
    }
    for (size_t i = 0; i < e->message.process_count; i++) {
        SAY(meaning, " Process %zu has %s.", e->message.processes[i].pid,
            vrk_bytes(e->message.processes[i].bytes).text);
    }
    if (e->message.process_count > 0 && !HAS(THIS_PROCESS)) {
        SAY(meaning, " In a container, the program itself is listed under another number.");
    }
    if (e->message.source == VRK_FROM_PYTORCH_ASYNC) {
        SAY(meaning, " This backend does not report its cache, which may be part of that.");
    }
}

static void advise_on_outside(vrk_explanation *e)
{
    size_t besides = vrk_excess(FIGURE(THIS_PROCESS), FIGURE(RESERVED));
    if (FIGURE(THIS_PROCESS) <= FIGURE(TOTAL) && besides > e->outside / 2) {
        SAY(next_step, "Find the library in this process that takes memory of its own, such as "
                       "NCCL, TensorFlow, JAX or CuPy, and limit it; or hold less at once.");
    } else {
        SAY(next_step, "See who holds it with vramkeep top --once. End that process, or choose "
                       "another GPU with CUDA_VISIBLE_DEVICES.");
    }
}

static void advise_on_holes(vrk_explanation *e)
{
    bool is_ours = e->message.source == VRK_FROM_VRAMKEEP;
    const char *variable = is_ours ? VRK_SETTINGS_VARIABLE : "PYTORCH_CUDA_ALLOC_CONF";
    if (sources[e->message.source].close_holes) {
        SAY(next_step, "%s.", sources[e->message.source].close_holes);
    } else if (e->message.traits & VRK_USES_EXPANDABLE) {
        SAY(next_step, "Record the run with record_file:run.trace, and give it to vramkeep tune.");
    } else if (e->expandable == VRK_HELP_MAYBE || e->max_split == VRK_HELP_MAYBE) {
        SAY(next_step, "Add %s to %s. To be sure before the next run, give vramkeep tune a %s.",
            e->expandable == VRK_HELP_MAYBE ? "expandable_segments:True" : "max_split_size_mb:128",
            variable, is_ours ? "recording" : "memory snapshot");
    } else {
        SAY(next_step, "Move to PyTorch 2.1 or later, which has expandable segments, or make "
                       "long-lived tensors first.");
    }
}

/* The layout that gives "reserved in total" lasted from before max_split_size_mb until after. */
static void judge_settings(vrk_explanation *e, bool gives_reserved)
{
    unsigned traits = e->message.traits;
    vrk_message_source source = e->message.source;
    e->max_split = e->expandable = VRK_HELP_NO;
    if (source != VRK_FROM_PYTORCH && source != VRK_FROM_VRAMKEEP && source != VRK_FROM_CUDA) {
        SAY(settings, "max_split_size_mb and expandable segments cannot help: they belong to "
                      "another allocator.");
    } else if (!e->finding.cause) {
        e->max_split = e->expandable = VRK_HELP_UNKNOWN;
        SAY(settings, "The message does not tell whether max_split_size_mb or expandable segments "
                      "could help.");
    } else if (!e->finding.holes_would_do) {
        SAY(settings, "max_split_size_mb and expandable segments cannot help");
        if (e->finding.cause == VRK_OOM_FULL || e->finding.cause == VRK_OOM_HELD_OUTSIDE) {
            SAY(settings, ": all that they could win back is the %s in holes", SHOWN(CACHED));
        }
        SAY(settings, ".");
    } else if (traits & VRK_USES_EXPANDABLE) {
        SAY(settings,
            "Expandable segments are on already, and max_split_size_mb cannot help them.");
    } else if (traits & VRK_HAS_EXPANDABLE) {
        e->max_split = e->expandable = VRK_HELP_MAYBE;
        SAY(settings, "Expandable segments can help, and so may max_split_size_mb: the holes and "
                      "the free memory together would hold the request.");
    } else if (traits & VRK_HAS_MAX_SPLIT || gives_reserved) {
        e->max_split = VRK_HELP_MAYBE;
        SAY(settings, "max_split_size_mb may help, from PyTorch 1.10 on. This version has no "
                      "expandable segments.");
    } else {
        SAY(settings, "This version of PyTorch has neither max_split_size_mb nor expandable "
                      "segments.");
    }
}

static void explain_limit(vrk_explanation *e)
{
    SAY(meaning, "A limit%s%s refused it", HAS(LIMIT) ? " of " : "",
        HAS(LIMIT) ? SHOWN(LIMIT) : "");
    if (e->has_whole_device) {
        SAY(meaning, ", while the device had %s free", SHOWN(FREE));
    }
    SAY(meaning, ".");
    size_t held = e->message.source == VRK_FROM_XLA ? FIGURE(ALLOCATED) : FIGURE(RESERVED);
    if (HAS(RESERVED) && HAS(REQUESTED)) {
        SAY(meaning, " This request needs a limit of %s.",
            vrk_bytes(held + FIGURE(REQUESTED)).text);
    }
    if (e->has_whole_device && FIGURE(FREE) + FIGURE(CACHED) < FIGURE(REQUESTED)) {
        SAY(meaning, " It would not have fitted the device either.");
        SAY(next_step, "%s.", sources[e->message.source].use_less);
    } else {
        SAY(next_step, "%s.", sources[e->message.source].raise_limit);
    }
}

static void explain_unknown(vrk_explanation *e)
{
    if (e->message.source == VRK_FROM_HOST) {
        SAY(meaning, "It was the host's memory that ran out, and not the GPU's.");
        SAY(next_step, "Use fewer loader workers or smaller host buffers, or raise the memory "
                       "limit of the job or container.");
        return;
    }
    if (e->message.traits & VRK_IS_ONLY_A_WARNING) {
        SAY(meaning, "This is only a warning: the library goes on with less memory. ");
    }
    if (HAS(RESERVED) && HAS(REQUESTED)) {
        SAY(meaning, "With the %s that it held, it needed %s in all. ", SHOWN(RESERVED),
            vrk_bytes(FIGURE(RESERVED) + FIGURE(REQUESTED)).text);
    }
    SAY(meaning, "The message does not say %s, so the cause cannot be told from it.",
        HAS(TOTAL) ? "how the device was used" : "how large the device is, or who else uses it");
    SAY(next_step,
        "Run vramkeep top beside the program, to see whether another process holds the "
        "GPU. If none does: %s.",
        sources[e->message.source].use_less);
}

static void explain_cause(vrk_explanation *e)
{
    switch (e->finding.cause) {
    case VRK_OOM_LARGER_THAN_DEVICE:
        SAY(meaning, "The request alone is larger than %s.",
            HAS(TOTAL) ? "the whole device" : "any GPU");
        SAY(next_step, "Check the shapes at the failing line for an unmeant broadcast, or a "
                       "negative or overflowed size. If the size is meant, split the work.");
        break;
    case VRK_OOM_LIMIT:
        explain_limit(e);
        break;
    case VRK_OOM_FRAGMENTATION:
        SAY(meaning, "Fragmentation: %s is reserved and unused, but no one piece holds %s.",
            SHOWN(CACHED), SHOWN(REQUESTED));
        if (e->finding.outside_would_do) {
            SAY(meaning, " Besides, ");
            describe_outside(e);
        }
        advise_on_holes(e);
        break;
    case VRK_OOM_HELD_OUTSIDE:
        describe_outside(e);
        if (e->finding.holes_would_do) {
            SAY(meaning, " Fragmentation plays a smaller part: %s is in holes.", SHOWN(CACHED));
        }
        advise_on_outside(e);
        break;
    case VRK_OOM_FULL:
        SAY(meaning, "Live allocations fill the device: with the request they come to %s, of %s.",
            vrk_bytes(FIGURE(ALLOCATED) + FIGURE(REQUESTED)).text, SHOWN(TOTAL));
        if (e->outside > 0) {
            SAY(meaning, " Another %s is held outside this allocator.", vrk_bytes(e->outside).text);
        }
        SAY(next_step, "%s.", sources[e->message.source].use_less);
        break;
    case VRK_OOM_BUSY:
        SAY(meaning, "%s was freed, but queued work or a graph may still use it.", SHOWN(BUSY));
        SAY(next_step, "Try again once that work is done, or destroy graphs that are not needed.");
        break;
    case VRK_OOM_REFUSED:
        SAY(meaning, "The driver refused, though the device had room: %s was free.", SHOWN(FREE));
        SAY(next_step, "Look for a limit on address space (ulimit -v), on the host's memory or "
                       "page file, or on this process's share of the GPU, and for another process "
                       "that failed and ended at the same moment.");
        break;
    default:
        explain_unknown(e);
    }
}

void vrk_explain(const vrk_oom_message *message, vrk_explanation *e)
{
    *e = (vrk_explanation){.message = *message};
    bool gives_reserved = HAS(RESERVED);
    complete_figures(e);
    if (message->source != VRK_FROM_HOST) {
        e->finding = apply_rule(e);
    }
    judge_settings(e, gives_reserved);
    explain_cause(e);
    if (FIGURE(IN_POOLS) > 0) {
        SAY(meaning, " Of what is allocated, %s lies idle in private pools, as CUDA graphs keep.",
            SHOWN(IN_POOLS));
    }
    if (FIGURE(IN_POOLS) >= FIGURE(REQUESTED) && HAS(IN_POOLS)) {
        SAY(next_step, " Graphs that never run at once can share one pool: pass them the same "
                       "pool=.");
    }
    if (e->has_whole_device && FIGURE(RESERVED) > FIGURE(TOTAL)) {
        SAY(meaning, " More is reserved than the device has: on Windows the driver lends host "
                     "memory, which is far slower.");
    }
}
