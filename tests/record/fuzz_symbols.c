/* Whatever is in a file, a name found in it lies within it. */
#include "../fuzz/fuzz.h"
#include "record/symbols.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *image = (const char *)data;
    const char *name = vrk_elf_function_at(image, size, 0);
    REQUIRE(!name || (name >= image && name + strlen(name) < image + size));
    return 0;
}
