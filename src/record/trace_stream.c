#include "record/trace_stream.h"

#include "base/array.h"
#include "base/cancel.h"
#include "base/file.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    NS_PER_SECOND = 1000000000,
    IDLE_NAP_NS = 20000000,
    BUSY_NAP_NS = 200000,
    BUSY_ENTRIES = 256
};

struct vrk_trace_stream {
    vrk_event_log *events;
    const atomic_size_t *callers;

    vrk_mutex mutex; /* guards the rest, and is taken before the allocator's */
    atomic_bool is_open;
    atomic_bool has_thread;
    pthread_t thread;
    pthread_cond_t has_backlog;
    int error; /* the errno that ended the recording */
    vrk_descriptor file;
    char path[PATH_MAX];
    char real_path[PATH_MAX]; /* for opening it again, from any folder */
    size_t written;
    VRK_ARRAY(char) unsent; /* since the program closed the descriptor */
    vrk_entries batch;
    int device;
    uint64_t described_devices;
    uint8_t described_sites[VRK_MOST_SITES / 8];
    vrk_trace_writer lines;
};

static void write_bytes(void *sink, const char *bytes, size_t size)
{
    vrk_trace_stream *stream = sink;
    if (size == 0 || stream->error) {
        return;
    }
    if (stream->unsent.count == 0 && vrk_descriptor_write(&stream->file, bytes, size)) {
        stream->written += size;
    } else if (stream->unsent.count == 0 && errno != EBADF) {
        stream->error = errno;
    } else if (VRK_RESERVE(stream->unsent, stream->unsent.count + size) == VRK_OK) {
        memcpy(stream->unsent.items + stream->unsent.count, bytes, size);
        stream->unsent.count += size;
    } else {
        stream->error = ENOMEM;
    }
}

vrk_trace_stream *vrk_trace_stream_create(vrk_event_log *events, const atomic_size_t *callers)
{
    vrk_trace_stream *stream = calloc(1, sizeof *stream);
    if (stream) {
        stream->events = events;
        stream->callers = callers;
        stream->file.number = -1;
        stream->mutex = (vrk_mutex)VRK_MUTEX(VRK_RANK_TRACE_STREAM);
        pthread_condattr_t steady;
        pthread_condattr_init(&steady);
        pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
        pthread_cond_init(&stream->has_backlog, &steady);
        pthread_condattr_destroy(&steady);
    }
    return stream;
}

VRK_COLD static void describe_site(vrk_trace_stream *stream, uint32_t id)
{
    const vrk_call_site *site = vrk_site_of(stream->events->sites, id);
    stream->described_sites[id / 8] |= (uint8_t)(1 << id % 8);
    VRK_TRACE_WRITE(&stream->lines, VRK_TRACE_SITE, {id}, site->tag);
    for (size_t i = 0; i < site->frame_count; i++) {
        const vrk_frame *frame = site->frames[i];
        VRK_TRACE_WRITE(&stream->lines, VRK_TRACE_FRAME, {id, frame->line}, frame->function,
                        frame->file);
    }
}

static void select_device(vrk_trace_stream *stream, const vrk_cache *cache)
{
    uint64_t bit = (uint64_t)1 << vrk_cache_device(cache);
    if (stream->device != vrk_cache_device(cache)) {
        stream->device = vrk_cache_device(cache);
        VRK_TRACE_WRITE(&stream->lines, VRK_TRACE_DEVICE, {(uint64_t)vrk_cache_device(cache)});
    }
    if (!(stream->described_devices & bit)) {
        stream->described_devices |= bit;
        VRK_TRACE_WRITE(&stream->lines, VRK_TRACE_CAPACITY, {vrk_cache_facts(cache)->total_bytes},
                        vrk_allocator_driver(stream->events->allocator)->is_simulated ? "simulated"
                                                                                      : NULL);
    }
}

VRK_INLINE void put_block(vrk_trace_writer *lines, vrk_trace_kind kind, const vrk_entry *entry)
{
    vrk_trace_write_block(vrk_trace_at(lines, entry->time_us), VRK_TRACE_STREAMED, kind,
                          entry->address, entry->size, entry->stream, entry->site);
}

VRK_INLINE void introduce_site(vrk_trace_stream *stream, uint32_t site)
{
    if (site && !(stream->described_sites[site / 8] >> site % 8 & 1)) {
        describe_site(stream, site);
    }
}

VRK_COLD static void put_rare_entry(vrk_trace_stream *stream, const vrk_entry *entry)
{
    vrk_trace_writer *lines = vrk_trace_at(&stream->lines, entry->time_us);
    bool is_added = entry->kind == VRK_EVENT_SEGMENT_ALLOC || entry->kind == VRK_EVENT_SEGMENT_MAP;
    bool is_pages = entry->kind == VRK_EVENT_SEGMENT_MAP || entry->kind == VRK_EVENT_SEGMENT_UNMAP;
    if (entry->kind >= VRK_ENTRY_NAMED) {
        vrk_named_event named = vrk_named_of_entry(entry);
        introduce_site(stream, vrk_named_site(&named));
        vrk_trace_write_named(lines, named);
    } else if (entry->kind == VRK_ENTRY_EMPTIED || entry->kind == VRK_ENTRY_HISTORY) {
        VRK_TRACE_WRITE(lines,
                        entry->kind == VRK_ENTRY_EMPTIED ? VRK_TRACE_EMPTIED : VRK_TRACE_HISTORY);
    } else if (entry->kind == VRK_EVENT_OOM) {
        introduce_site(stream, entry->site);
        VRK_TRACE_WRITE(vrk_trace_with(lines, vrk_options_of_entry(entry)), VRK_TRACE_OOM,
                        {entry->size, entry->stream, entry->address, entry->site});
    } else if (is_added || is_pages || entry->kind == VRK_EVENT_SEGMENT_FREE) {
        VRK_TRACE_WRITE(vrk_trace_with(lines, vrk_options_of_entry(entry)),
                        is_added ? VRK_TRACE_ADDED : VRK_TRACE_RELEASED,
                        {entry->address, entry->size, entry->stream},
                        is_pages ? "expandable" : NULL);
    }
}

VRK_INLINE void put_entry(vrk_trace_stream *stream, const vrk_entry *entry)
{
    vrk_trace_writer *lines = &stream->lines;
    if (entry->kind == VRK_EVENT_ALLOC) {
        introduce_site(stream, entry->site);
        put_block(vrk_trace_with(lines, vrk_options_of_entry(entry)), VRK_TRACE_ALLOC, entry);
    } else if (entry->kind == VRK_EVENT_FREED || entry->kind == VRK_EVENT_FREE_COMPLETED) {
        put_block(lines, VRK_TRACE_FREE, entry);
    } else if (entry->kind == VRK_EVENT_FREE_REQUESTED) {
        put_block(lines, VRK_TRACE_PENDING, entry);
    } else {
        put_rare_entry(stream, entry);
    }
}

static size_t put_queues(vrk_trace_stream *stream)
{
    vrk_event_log *events = stream->events;
    size_t total = 0;
    events->flush_due = 0;
    VRK_EACH_CACHE (cache, events->allocator) {
        if (vrk_cache_kind(cache) != VRK_MEMORY_DEVICE) {
            continue;
        }
        if (!vrk_event_log_take_queue(events, cache, VRK_FOR_FILE, &stream->batch)) {
            stream->error = ENOMEM;
        }
        if (stream->batch.count > 0) {
            select_device(stream, cache);
        }
        for (size_t i = 0; i < stream->batch.count; i++) {
            put_entry(stream, &stream->batch.items[i]);
        }
        total += stream->batch.count;
    }
    return total;
}

static void end_recording(vrk_trace_stream *stream)
{
    vrk_event_log_set_queue(stream->events, VRK_FOR_FILE, false);
    stream->is_open = false;
    stream->unsent.count = 0;
    if (!vrk_descriptor_close(&stream->file) && !stream->error) {
        stream->error = errno;
    }
    if (stream->error) {
        vrk_warn(vrk_allocator_warner(stream->events->allocator),
                 "cannot write record_file \"%s\": %s. The program goes on without recording",
                 vrk_show(stream->path, strlen(stream->path)).text,
                 stream->error == EBADF
                     ? "the program closed its descriptor, and it cannot be opened again"
                     : strerror(stream->error));
    }
}

/* Gives EWOULDBLOCK if another process is recording there. A pipe that has no reader is refused,
 * not waited for. */
static int claim_file(vrk_descriptor *file, const char *path, int flags, struct stat *status)
{
    if (!vrk_descriptor_open(file, path, O_WRONLY | O_NONBLOCK | flags) ||
        fcntl(file->number, F_SETFL, flags & O_APPEND) != 0 || fstat(file->number, status) != 0) {
        return errno;
    }
    if (S_ISREG(status->st_mode) && flock(file->number, LOCK_EX | LOCK_NB) != 0 &&
        errno == EWOULDBLOCK) {
        vrk_descriptor_close(file);
        return EWOULDBLOCK;
    }
    return 0;
}

/* It goes on only in the very file that it left, and as it left it. */
static int reopen_file(vrk_trace_stream *stream)
{
    vrk_descriptor lost = stream->file;
    struct stat status = {0};
    if (claim_file(&stream->file, stream->real_path, O_APPEND, &status) != 0 ||
        stream->file.file_system != lost.file_system || stream->file.inode != lost.inode ||
        (S_ISREG(status.st_mode) && (size_t)status.st_size != stream->written)) {
        return EBADF;
    }
    size_t size = stream->unsent.count;
    stream->unsent.count = 0;
    stream->written += size;
    return vrk_descriptor_write(&stream->file, stream->unsent.items, size) ? 0 : errno;
}

static bool is_our_thread(const vrk_trace_stream *stream)
{
    return stream->has_thread && pthread_equal(stream->thread, pthread_self());
}

static void *keep_writing(void *argument);

/* The program's signals are not for our thread. */
static void start_thread(vrk_trace_stream *stream)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    stream->has_thread = pthread_create(&stream->thread, NULL, keep_writing, stream) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void send_lines(vrk_trace_stream *stream)
{
    vrk_trace_flush(&stream->lines);
    if (stream->unsent.count > 0 && !stream->error && !is_our_thread(stream)) {
        stream->error = reopen_file(stream);
    }
    if (stream->error) {
        end_recording(stream);
    } else if (!stream->has_thread) {
        /* In this order, either we see a new caller or it sees that a flush is due. */
        stream->events->flush_due |= VRK_FLUSH_IF_IDLE;
        if (*stream->callers > 0) {
            start_thread(stream);
        }
    }
}

/* The mutex is held. It gives the number of entries. */
static size_t flush(vrk_trace_stream *stream)
{
    if (!stream->is_open) {
        stream->events->flush_due = 0;
        return 0;
    }
    size_t count = put_queues(stream);
    send_lines(stream);
    return count;
}

/* It lets go of the mutex meanwhile. */
static void nap(vrk_trace_stream *stream, long nanoseconds)
{
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    end.tv_nsec += nanoseconds;
    end.tv_sec += end.tv_nsec / NS_PER_SECOND;
    end.tv_nsec %= NS_PER_SECOND;
    pthread_cond_timedwait(&stream->has_backlog, &stream->mutex.mutex, &end);
}

static void *keep_writing(void *argument)
{
    vrk_trace_stream *stream = argument;
    pthread_setname_np(pthread_self(), "vramkeep-record");
    vrk_mutex_lock(&stream->mutex);
    while (is_our_thread(stream) && stream->is_open && stream->unsent.count == 0) {
        nap(stream, flush(stream) < BUSY_ENTRIES ? IDLE_NAP_NS : BUSY_NAP_NS);
    }
    if (is_our_thread(stream)) { /* or else it is being joined */
        pthread_detach(stream->thread);
        stream->has_thread = false;
        stream->events->flush_due |= VRK_FLUSH_IF_IDLE;
    }
    vrk_mutex_unlock(&stream->mutex);
    return NULL;
}

static int open_file(vrk_trace_stream *stream, const char *pattern)
{
    char *path = stream->path;
    if (vrk_expand_path(pattern, path) != VRK_OK) {
        return ENAMETOOLONG;
    }
    struct stat status = {0};
    int error = claim_file(&stream->file, path, O_CREAT, &status);
    if (error == EWOULDBLOCK) {
        vrk_append(path, PATH_MAX, ".%d", (int)getpid());
        vrk_warn(vrk_allocator_warner(stream->events->allocator),
                 "another process is writing record_file, so this one writes \"%s\"; put %%p or "
                 "%%r in the name",
                 vrk_show(path, strlen(path)).text);
        error = claim_file(&stream->file, path, O_CREAT, &status);
    }
    if (!error && S_ISREG(status.st_mode) && ftruncate(stream->file.number, 0) != 0) {
        error = errno;
    }
    if (!realpath(path, stream->real_path)) {
        stream->real_path[0] = '\0';
    }
    return error;
}

void vrk_trace_stream_open(vrk_trace_stream *stream, const char *pattern, const char *settings)
{
    vrk_mutex_lock(&stream->mutex);
    stream->device = -1;
    stream->described_devices = stream->written = 0;
    memset(stream->described_sites, 0, sizeof stream->described_sites);
    stream->error = open_file(stream, pattern);
    stream->is_open = !stream->error;
    vrk_trace_start(&stream->lines, VRK_TRACE_STREAMED, write_bytes, stream);
    VRK_TRACE_WRITE(&stream->lines, VRK_TRACE_SETTINGS, .text = settings);
    send_lines(stream);
    if (stream->is_open) {
        vrk_event_log_set_queue(stream->events, VRK_FOR_FILE, true);
        flush(stream);
    }
    vrk_mutex_unlock(&stream->mutex);
}

void vrk_trace_stream_close(vrk_trace_stream *stream)
{
    vrk_mutex_lock(&stream->mutex);
    flush(stream);
    if (stream->is_open) {
        end_recording(stream);
    }
    stream->error = 0;
    vrk_mutex_unlock(&stream->mutex);
}

vrk_status vrk_trace_stream_flush(vrk_trace_stream *stream)
{
    vrk_mutex_lock(&stream->mutex);
    flush(stream);
    errno = stream->error;
    vrk_status status = stream->error ? vrk_fail_to_write(stream->path) : VRK_OK;
    vrk_mutex_unlock(&stream->mutex);
    return status;
}

void vrk_trace_stream_catch_up(vrk_trace_stream *stream)
{
    atomic_uint *flush_due = &stream->events->flush_due;
    /* Left to its nap, our thread would let a burst fill the queue. */
    if (atomic_fetch_and(flush_due, ~(unsigned)VRK_WAKE_WRITER) & VRK_WAKE_WRITER) {
        pthread_cond_signal(&stream->has_backlog);
    }
    /* The caller can go on as soon as our thread has taken the queue, and before it is written. */
    while (*flush_due & VRK_FLUSH_NOW && stream->is_open && stream->has_thread) {
        VRK_NO_CANCEL;
        pthread_cond_signal(&stream->has_backlog);
        nanosleep(&(struct timespec){0, BUSY_NAP_NS}, NULL);
    }
    if (*flush_due && stream->is_open && !stream->has_thread) {
        vrk_mutex_lock(&stream->mutex); /* nobody else may come to do it */
    } else if (!*flush_due || !vrk_mutex_try(&stream->mutex)) {
        return;
    }
    flush(stream);
    vrk_mutex_unlock(&stream->mutex);
}

void vrk_trace_stream_end_thread(vrk_trace_stream *stream)
{
    VRK_NO_CANCEL;
    vrk_mutex_lock(&stream->mutex);
    pthread_t thread = stream->thread;
    bool had_thread = atomic_exchange(&stream->has_thread, false);
    pthread_cond_signal(&stream->has_backlog);
    flush(stream);
    vrk_mutex_unlock(&stream->mutex);
    if (had_thread) {
        pthread_join(thread, NULL);
    }
}

bool vrk_trace_stream_is_open(const vrk_trace_stream *stream)
{
    return stream->is_open;
}

void vrk_trace_stream_note(vrk_trace_stream *stream, uint64_t time_us, vrk_trace_kind kind,
                           const char *text)
{
    vrk_mutex_lock(&stream->mutex);
    if (stream->is_open) {
        put_queues(stream);
        VRK_TRACE_WRITE(vrk_trace_at(&stream->lines, time_us), kind, .text = text);
        send_lines(stream);
    }
    vrk_mutex_unlock(&stream->mutex);
}

vrk_mutex *vrk_trace_stream_mutex(vrk_trace_stream *stream)
{
    return &stream->mutex;
}

void vrk_trace_stream_abandon(vrk_trace_stream *stream)
{
    vrk_descriptor_close(&stream->file);
}
