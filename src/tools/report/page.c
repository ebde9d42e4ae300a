#include "tools/report/page.h"

#include <string.h>
#include <vramkeep/process.h>

#define DATA_PLACE "/*data*/"

/* Made from page.html by embed.cmake. */
extern const unsigned char vrk_page_template[];

/* With no "<" in it, no text in the JSON can end the element that holds it. */
static ssize_t write_inert(void *out, const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if (bytes[i] == '<') {
            fputs("\\u003c", out);
        } else {
            putc_unlocked(bytes[i], out);
        }
    }
    return (ssize_t)size;
}

vrk_status vrk_page_write(const void *subject, FILE *out)
{
    const vrk_report_page *page = subject;
    const char *template = (const char *)vrk_page_template;
    const char *place = strstr(template, DATA_PLACE);
    FILE *data = fopencookie(out, "w", (cookie_io_functions_t){.write = write_inert});
    if (!data) {
        return vrk_fail_host_memory();
    }
    fwrite(template, 1, (size_t)(place - template), out);
    vrk_emitter emitter = vrk_emit_start(data, VRK_FORMAT_JSON);
    vrk_emit_text(&emitter, "version", NULL, vrk_version());
    vrk_emit_text(&emitter, "file", NULL, page->file_name);
    vrk_warnings_emit(page->warnings, &emitter);
    vrk_status status = (page->log ? vrk_page_emit_log : vrk_page_emit_recording)(page, &emitter);
    if (status == VRK_OK && page->second) {
        vrk_emit_object(&emitter, "second", NULL);
        vrk_emit_text(&emitter, "file", NULL, page->second->file_name);
        status = vrk_page_emit_recording(page->second, &emitter);
        vrk_emit_end(&emitter);
    }
    if (status == VRK_OK) {
        status = vrk_emit_finish(&emitter);
    }
    fclose(data);
    fputs(place + strlen(DATA_PLACE), out);
    return status;
}
