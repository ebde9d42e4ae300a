#include "../analysis/fuzz_recording.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_recording(data, size, false);
    return 0;
}
