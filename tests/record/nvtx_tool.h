/* An NVTX tool, linked into the test, that logs what it is told. */
#ifndef VRK_TESTS_HISTORY_NVTX_TOOL_H
#define VRK_TESTS_HISTORY_NVTX_TOOL_H

#include <stdbool.h>

/* False if the toolkit's NVTX has no extension for memory. */
bool nvtx_tool_sees_memory(void);
const char *nvtx_tool_log(void);

#endif
