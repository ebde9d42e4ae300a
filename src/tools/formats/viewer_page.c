/* A page of PyTorch's viewer holds its snapshot as a pickle in base64. */
#include "tools/formats/snapshot.h"

#include <string.h>

#define LIST "local_files"
#define KEY "base64"

typedef struct decoder {
    FILE *in;
    unsigned bits;
    int bit_count;
    bool has_ended;
} decoder;

static ssize_t decode(void *cookie, char *buffer, size_t size)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    decoder *d = cookie;
    size_t count = 0;
    while (count < size && !d->has_ended) {
        int c = getc_unlocked(d->in);
        const char *digit = c > 0 ? strchr(digits, c) : NULL;
        d->has_ended = !digit && c != '\\' && c != '\r' && c != '\n';
        if (!digit) {
            continue;
        }
        d->bits = d->bits << 6 | (unsigned)(digit - digits);
        d->bit_count += 6;
        if (d->bit_count >= 8) {
            d->bit_count -= 8;
            buffer[count++] = (char)(d->bits >> d->bit_count);
        }
    }
    return (ssize_t)count;
}

/* NULL if the head has none. */
static const char *start_of_data(const char *head)
{
    const char *list = head[strspn(head, " \t\r\n")] == '<' ? strstr(head, LIST) : NULL;
    const char *key = list ? strstr(list, KEY) : NULL;
    return key ? key + strlen(KEY) + strspn(key + strlen(KEY), "\"': \t\r\n") : NULL;
}

bool vrk_is_viewer_page(const char *head)
{
    return start_of_data(head) != NULL;
}

vrk_status vrk_read_viewer_page(const vrk_input *input, int device, vrk_recording *recording)
{
    for (const char *at = start_of_data(input->head); at > input->head; at--) {
        getc_unlocked(input->bytes);
    }
    decoder d = {.in = input->bytes};
    vrk_input pickle = {.bytes = fopencookie(&d, "r", (cookie_io_functions_t){.read = decode}),
                        .name = input->name};
    if (!pickle.bytes) {
        return vrk_fail_host_memory();
    }
    vrk_status status = vrk_read_pickle(&pickle, device, recording);
    fclose(pickle.bytes);
    return status;
}
