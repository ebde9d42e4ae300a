/* Whatever is in a file, a name found in it lies within it. */
#include "../fuzz/fuzz.h"
#include "record/symbols.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *image = (const char *)data;
    const char *name = vrk_elf_function_at(image, size, 0);
    REQUIRE(!name || (name >= image && name + strlen(name) < image + size));
    vrk_line_tables both[] = {vrk_elf_line_tables(image, size),
                              {{image, size}, {image, size}, {image, size}}};
    for (size_t i = 0; i < VRK_COUNT(both); i++) {
        vrk_code_runs runs = vrk_list_code_runs(&both[i]);
        vrk_source_line found =
            vrk_source_line_at(&both[i], &runs, runs.count ? runs.items[0].start : 0);
        REQUIRE(strlen(found.file) + strlen(found.folder) <= 2 * size);
        free(runs.items);
    }
    return 0;
}
