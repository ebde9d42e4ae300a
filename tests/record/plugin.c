/* A plug-in with its own copy of the static library. */
#include <vramkeep/vramkeep.h>

/* Allocates and frees a block, and gives the driver allocations so far, or -1. */
long long use_plugin(const char *settings);
long long use_plugin(const char *settings)
{
    void *block;
    vrk_stats stats = {.struct_size = sizeof stats};
    if (vrk_configure(settings) || vrk_malloc(&block, 1 << 24, NULL) || vrk_free(block) ||
        vrk_get_stats(0, &stats)) {
        return -1;
    }
    return stats.num_device_alloc;
}
