#include "tools/recording/origins.h"

#include <string.h>

/* FNV-1a. A collision, at one in 2^64, would only mislabel a call site. */
uint64_t vrk_hash_text(uint64_t hash, const char *text)
{
    hash ^= UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < VRK_ORIGIN_MAX_TEXT && text[i]; i++) {
        hash = (hash ^ (unsigned char)text[i]) * UINT64_C(0x100000001b3);
    }
    return (hash ^ (hash >> 29)) * UINT64_C(0x100000001b3);
}

uint64_t vrk_hash_number(uint64_t hash, uint64_t number)
{
    hash = (hash + 1) * UINT64_C(0x9e3779b97f4a7c15);
    hash = (hash ^ (hash >> 32) ^ number) * UINT64_C(0xbf58476d1ce4e5b9);
    return hash ^ (hash >> 29);
}

vrk_status vrk_origins_keep_text(vrk_origins *origins, const char *text, const char **kept)
{
    uint32_t number;
    VRK_TRY(vrk_id_map_number(&origins->text_hashes, vrk_hash_text(0, text), &number));
    if (number == origins->texts.count) {
        VRK_TRY(VRK_PUSH(origins->texts, strndup(text, VRK_ORIGIN_MAX_TEXT)));
    }
    *kept = origins->texts.items[number];
    return *kept ? VRK_OK : vrk_fail_host_memory();
}

vrk_status vrk_origins_number(vrk_origins *origins, uint64_t key, uint32_t *number)
{
    VRK_TRY(vrk_id_map_number(&origins->keys, key, number));
    return ++*number > origins->list.count ? VRK_PUSH(origins->list, (vrk_origin){.tag = ""})
                                           : VRK_OK;
}

vrk_status vrk_origins_add_frame(vrk_origins *origins, uint32_t number, vrk_origin_frame frame)
{
    vrk_origin *origin = &origins->list.items[number - 1];
    if (origin->frames.count == VRK_ORIGIN_MAX_FRAMES) {
        return VRK_OK;
    }
    VRK_TRY(vrk_origins_keep_text(origins, frame.function, &frame.function));
    VRK_TRY(vrk_origins_keep_text(origins, frame.file, &frame.file));
    return VRK_PUSH(origin->frames, frame);
}

const vrk_origin *vrk_origin_at(const vrk_origins *origins, uint32_t number)
{
    static const vrk_origin unknown = {.tag = ""};
    return number ? &origins->list.items[number - 1] : &unknown;
}

bool vrk_frame_is_python(const vrk_origin_frame *frame)
{
    const char *extension = strrchr(frame->file, '.');
    return extension && !strcmp(extension, ".py");
}

/* Higher is more telling: Python outside PyTorch, any Python, native code outside allocators. */
static int interest_of(const vrk_origin_frame *frame)
{
    static const char *const plumbing[] = {"vrk_",       "torch::unwind", "torch::Captured",
                                           "c10::",      "torch::cuda::", "at::detail::",
                                           "cudaMalloc", "aten::empty",   "aten::resize_"};
    if (vrk_frame_is_python(frame)) {
        return strstr(frame->file, "/torch/") || !strncmp(frame->file, "torch/", 6) ? 2 : 3;
    }
    for (size_t i = 0; i < VRK_COUNT(plumbing); i++) {
        if (!strncmp(frame->function, plumbing[i], strlen(plumbing[i]))) {
            return 0;
        }
    }
    return !strstr(frame->file, "libvramkeep");
}

const vrk_origin_frame *vrk_origin_telling_frame(const vrk_origin *origin)
{
    const vrk_origin_frame *best = NULL;
    int best_interest = -1;
    for (size_t i = 0; i < origin->frames.count; i++) {
        int interest = interest_of(&origin->frames.items[i]);
        if (interest > best_interest) {
            best = &origin->frames.items[i];
            best_interest = interest;
        }
    }
    return best;
}

void vrk_origins_destroy(vrk_origins *origins)
{
    for (size_t i = 0; i < origins->list.count; i++) {
        free(origins->list.items[i].frames.items);
    }
    for (size_t i = 0; i < origins->texts.count; i++) {
        free(origins->texts.items[i]);
    }
    free(origins->list.items);
    free(origins->texts.items);
    vrk_id_map_destroy(&origins->keys);
    vrk_id_map_destroy(&origins->text_hashes);
    *origins = (vrk_origins){0};
}
