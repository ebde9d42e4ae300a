/* Streams the event log to a text trace, from a thread of its own.
 *
 * It writes rather than maps the file: a mapping turns a full disk, or a file that someone cuts
 * short, into a signal that ends the job. A failure ends the recording, with one warning. */
#ifndef VRK_RECORD_TRACE_STREAM_H
#define VRK_RECORD_TRACE_STREAM_H

#include "format/trace.h"
#include "record/event_log.h"

typedef struct vrk_trace_stream vrk_trace_stream;

/* NULL for want of host memory. `callers` counts the program's live threads that have called the
 * library. Our thread runs only while there is one, so that it never keeps the process alive. */
vrk_trace_stream *vrk_trace_stream_create(vrk_event_log *events, const atomic_size_t *callers);

/* Close before opening another. Closing when nothing is open does nothing. */
void vrk_trace_stream_open(vrk_trace_stream *stream, const char *pattern, const char *settings);
void vrk_trace_stream_close(vrk_trace_stream *stream);
bool vrk_trace_stream_is_open(const vrk_trace_stream *stream);

/* Call it when the last caller ends. The next to come starts the thread again. */
void vrk_trace_stream_end_thread(vrk_trace_stream *stream);

/* Writes all that is queued. It fails if the recording has. */
vrk_status vrk_trace_stream_flush(vrk_trace_stream *stream);

/* Does what the event log's `flush_due` asks. */
void vrk_trace_stream_catch_up(vrk_trace_stream *stream);

/* Writes all that is queued, and then a line of this kind, with printable text. */
void vrk_trace_stream_note(vrk_trace_stream *stream, uint64_t time_us, vrk_trace_kind kind,
                           const char *text);

/* What the calls above wait for. */
vrk_mutex *vrk_trace_stream_mutex(vrk_trace_stream *stream);

/* In the child of a fork, lets go of the parent's file. The stream is of no more use. */
void vrk_trace_stream_abandon(vrk_trace_stream *stream);

#endif
