#include "tools/formats/log_headers.h"

#include "base/attributes.h"
#include "config/setting_table.h"
#include "tools/formats/table.h"

#include <string.h>

#define GAPS " \t,;\"#"

bool vrk_has_top_header(const char *text)
{
    return vrk_head_has_header(text, "scope", "bytes");
}

bool vrk_has_smi_header(const char *text)
{
    static const char *const words[][2] = {{"memory.used", ""},     {"memory.free", "memory.total"},
                                           {"utilization.gpu", ""}, {"power.draw", ""},
                                           {"temperature.gpu", ""}, {"pid", "used_gpu_memory"},
                                           {"pid", "used_memory"}};
    for (size_t i = 0; i < VRK_COUNT(words); i++) {
        if (vrk_head_has_header(text, words[i][0], words[i][1])) {
            return true;
        }
    }
    return false;
}

static bool is_dmon_line(const char *line, const char *end)
{
    bool has_gpu = false;
    bool has_figure = false;
    for (size_t length; (line += strspn(line, GAPS)) < end; line += length) {
        char word[16];
        length = strcspn(line, GAPS "\r\n");
        snprintf(word, sizeof word, "%.*s", (int)length, line);
        if (!has_gpu && !vrk_is_one_of(word, "date time gpu")) {
            return false;
        }
        has_figure |= has_gpu && vrk_is_one_of(word, "fb pwr sm");
        has_gpu |= !strcasecmp(word, "gpu");
    }
    return has_figure;
}

bool vrk_has_dmon_header(const char *text)
{
    for (const char *line = text; *(line += strspn(line, " \t\r\n\""));) {
        const char *end = line + strcspn(line, "\r\n");
        if (*line == '#' && is_dmon_line(line, end)) {
            return true;
        }
        line = end;
    }
    return false;
}

bool vrk_is_monitor_log(const char *head)
{
    return vrk_has_top_header(head) || vrk_has_smi_header(head) || vrk_has_dmon_header(head);
}
