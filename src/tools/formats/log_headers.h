/* Telling the logs of monitors by their headers. Each takes a line, or the head of a file. */
#ifndef VRK_TOOLS_FORMATS_LOG_HEADERS_H
#define VRK_TOOLS_FORMATS_LOG_HEADERS_H

#include <stdbool.h>

bool vrk_has_top_header(const char *text);
bool vrk_has_smi_header(const char *text);

/* The names of nvidia-smi dmon or pmon, after a "#". */
bool vrk_has_dmon_header(const char *text);

bool vrk_is_monitor_log(const char *head);

#endif
