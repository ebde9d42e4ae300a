/* Allocating, freeing and statistics. With no GPU, run it with VRAMKEEP_ALLOC_CONF=driver:sim */
#include <stdio.h>
#include <vramkeep/vramkeep.h>

int main(void)
{
    for (int step = 0; step < 1000; step++) {
        void *buffer;
        if (vrk_malloc(&buffer, 64 << 20, 0) != VRK_OK) {
            fprintf(stderr, "%s\n", vrk_last_error());
            return 1;
        }
        /* Queue work on stream 0 here. The free need not wait for it. */
        vrk_free(buffer);
    }

    vrk_stats stats = {.struct_size = sizeof stats};
    vrk_get_stats(0, &stats);
    printf("%lld allocations took %lld from the driver\n\n",
           (long long)stats.allocation.all.allocated, (long long)stats.num_device_alloc);
    vrk_print_stats(stdout, 0, VRK_FORMAT_TABLE);
    return vrk_empty_cache() != VRK_OK;
}
