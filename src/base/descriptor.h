/* A file that the library keeps open. The program does not know of it, and so may close it and use
 * its number for a file of its own, which we must then neither write nor close.
 *
 * Each use first checks that the number is still that file. The number is a high one, so the
 * program would have to open hundreds of files between the check and the use to be harmed. */
#ifndef VRK_BASE_DESCRIPTOR_H
#define VRK_BASE_DESCRIPTOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct vrk_descriptor {
    int number; /* -1 if none is open */
    uint64_t file_system, inode;
} vrk_descriptor;

/* These give false with errno set, which is EBADF if the program has closed the descriptor.
 *
 * Open only within a call that the program makes: a thread of ours could take a low number just as
 * the program counts on getting it. `flags` are those of open() or memfd_create(). */
bool vrk_descriptor_open(vrk_descriptor *file, const char *path, int flags);
bool vrk_descriptor_open_memory(vrk_descriptor *file, const char *name, int flags);
bool vrk_descriptor_write(const vrk_descriptor *file, const char *bytes, size_t size);

/* One that is not open, or that the program has closed, is no failure. It is async-signal-safe. */
bool vrk_descriptor_close(vrk_descriptor *file);

/* For a number that is the program's own. */
bool vrk_write_all(int number, const char *bytes, size_t size);

#endif
