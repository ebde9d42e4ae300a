/* Streams the tracker's entries to a text trace, from a thread of its own.
 *
 * It writes rather than maps the file: a mapping turns a full disk, or a file that someone cuts
 * short, into a signal that ends the job. A failure ends the recording, with one warning. */
#ifndef VRK_OBSERVE_TRACE_WRITER_H
#define VRK_OBSERVE_TRACE_WRITER_H

#include "observe/tracker.h"

typedef struct vrk_trace_writer vrk_trace_writer;

/* NULL for want of host memory. */
vrk_trace_writer *vrk_trace_writer_create(vrk_tracker *tracker);

/* Close before opening another. Closing when nothing is open does nothing. */
void vrk_trace_writer_open(vrk_trace_writer *writer, const char *pattern, const char *settings);
void vrk_trace_writer_close(vrk_trace_writer *writer);

/* Writes all that is queued. It fails if the recording has. */
vrk_status vrk_trace_writer_flush(vrk_trace_writer *writer);

/* Does what the tracker's `flush_due` asks. */
void vrk_trace_writer_catch_up(vrk_trace_writer *writer);

/* Writes all that is queued, and then a line of this kind, with printable text. */
void vrk_trace_writer_note(vrk_trace_writer *writer, uint64_t time_us, char kind, const char *text);

/* What the calls above wait for. */
pthread_mutex_t *vrk_trace_writer_mutex(vrk_trace_writer *writer);

/* In the child of a fork, lets go of the parent's file. The writer is of no more use. */
void vrk_trace_writer_abandon(vrk_trace_writer *writer);

#endif
