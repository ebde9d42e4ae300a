/* Files that people bring and that hold nothing to read: what each is, and what to do instead. */
#ifndef VRK_TOOLS_FORMATS_UNUSABLE_H
#define VRK_TOOLS_FORMATS_UNUSABLE_H

#include <stddef.h>

/* Each gives a clause that begins "it is", or NULL. The first goes by signatures, and so is sure.
 * The second goes by words, and is for a file that a reader has refused. */
const char *vrk_unusable_binary(const char *head, size_t size);
const char *vrk_unusable_text(const char *head);

#endif
