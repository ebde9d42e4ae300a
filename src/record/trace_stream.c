#include "record/trace_stream.h"

#include "base/file.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    BUFFER_SIZE = 1 << 17,
    LONGEST_LINE = VRK_SETTINGS_MAX_LENGTH + 64,
    NS_PER_SECOND = 1000000000,
    IDLE_NAP_NS = 20000000,
    BUSY_NAP_NS = 200000,
    BUSY_ENTRIES = 256
};

struct vrk_trace_stream {
    vrk_event_log *events;
    atomic_int file; /* -1 if none is open */

    vrk_mutex mutex; /* guards the rest, and is taken before the allocator's */
    pthread_cond_t has_backlog;
    int error;       /* the errno that ended the recording */
    bool has_thread; /* it ends by itself, once it finds no file open */
    char path[PATH_MAX];
    vrk_entries batch;
    int device;
    uint64_t time_us;
    uint64_t described_devices;
    uint8_t described_sites[VRK_MOST_SITES / 8];
    size_t used;
    char buffer[BUFFER_SIZE];
};

vrk_trace_stream *vrk_trace_stream_create(vrk_event_log *events)
{
    vrk_trace_stream *writer = calloc(1, sizeof *writer);
    if (writer) {
        writer->events = events;
        writer->file = -1;
        writer->mutex = (vrk_mutex)VRK_MUTEX(VRK_RANK_TRACE_STREAM);
        pthread_condattr_t steady;
        pthread_condattr_init(&steady);
        pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
        pthread_cond_init(&writer->has_backlog, &steady);
        pthread_condattr_destroy(&steady);
    }
    return writer;
}

static void write_buffer(vrk_trace_stream *writer)
{
    if (writer->used && !writer->error &&
        !vrk_write_all(writer->file, writer->buffer, writer->used)) {
        writer->error = errno;
    }
    writer->used = 0;
}

VRK_INLINE char *begin_line(vrk_trace_stream *writer, char kind)
{
    if (VRK_UNLIKELY(writer->used > BUFFER_SIZE - LONGEST_LINE)) {
        write_buffer(writer);
    }
    writer->buffer[writer->used] = kind;
    return writer->buffer + writer->used + 1;
}

VRK_INLINE void end_line(vrk_trace_stream *writer, char *at)
{
    *at = '\n';
    writer->used = (size_t)(at + 1 - writer->buffer);
}

static char *put_text(char *at, char before, const char *text)
{
    *at = before;
    return stpcpy(at + 1, text);
}

static char *put_decimal(char *at, uint64_t value)
{
    char *end = at + 2;
    for (uint64_t rest = value; rest >= 10; rest /= 10) {
        end++;
    }
    *at = ' ';
    for (char *digit = end - 1; digit > at; digit--, value /= 10) {
        *digit = (char)('0' + value % 10);
    }
    return end;
}

/* printf, or even decimal, would cost more than the calls being recorded. */
VRK_INLINE char *put_hex(char *at, uint64_t value)
{
#define ROW(high)                                                                                  \
    high "0" high "1" high "2" high "3" high "4" high "5" high "6" high "7" high "8" high "9" high \
         "a" high "b" high "c" high "d" high "e" high "f"
    static const char pairs[] = ROW("0") ROW("1") ROW("2") ROW("3") ROW("4") ROW("5") ROW("6")
        ROW("7") ROW("8") ROW("9") ROW("a") ROW("b") ROW("c") ROW("d") ROW("e") ROW("f");
#undef ROW
    if (value < 10) {
        at[0] = ' ';
        at[1] = (char)('0' + value);
        return at + 2;
    }
    *at++ = ' ';
    *at++ = '0';
    *at++ = 'x';
    if (VRK_LIKELY(value >> 40 && !(value >> 48))) { /* as nearly all addresses are */
#pragma GCC unroll 6
        for (int shift = 40; shift >= 0; shift -= 8, at += 2) {
            memcpy(at, pairs + 2 * (value >> shift & 0xff), 2);
        }
        return at;
    }
    for (int shift = (63 - __builtin_clzll(value)) & ~7; shift >= 0; shift -= 8, at += 2) {
        memcpy(at, pairs + 2 * (value >> shift & 0xff), 2);
    }
    return at;
}

VRK_COLD static void describe_site(vrk_trace_stream *writer, uint32_t id)
{
    const vrk_call_site *site = vrk_site_of(writer->events->sites, id);
    writer->described_sites[id / 8] |= (uint8_t)(1 << id % 8);
    end_line(writer, put_text(put_decimal(begin_line(writer, 's'), id), ' ', site->tag));
    for (size_t i = 0; i < site->frame_count; i++) {
        char *at = put_decimal(put_decimal(begin_line(writer, 'k'), id), 0);
        at = put_text(at, ' ', site->frames[i]->function);
        end_line(writer, put_text(at, '\t', site->frames[i]->place));
    }
}

static void select_device(vrk_trace_stream *writer, const vrk_cache *cache)
{
    uint64_t bit = (uint64_t)1 << cache->device;
    if (writer->device != cache->device) {
        writer->device = cache->device;
        end_line(writer, put_decimal(begin_line(writer, 'd'), (uint64_t)cache->device));
    }
    if (!(writer->described_devices & bit)) {
        writer->described_devices |= bit;
        char *at = put_decimal(begin_line(writer, 'c'), cache->facts.total_bytes);
        end_line(writer, cache->driver->is_simulated ? put_text(at, ' ', "simulated") : at);
    }
}

VRK_INLINE char *begin_event(vrk_trace_stream *writer, uint64_t time_us, char kind)
{
    if (time_us != writer->time_us) {
        writer->time_us = time_us;
        end_line(writer, put_decimal(begin_line(writer, 't'), time_us));
    }
    return begin_line(writer, kind);
}

VRK_INLINE void put_entry(vrk_trace_stream *writer, const vrk_entry *entry)
{
    uint32_t site = entry->site;
    char *at;
    switch (entry->kind) {
    case VRK_EVENT_ALLOC:
        if (site && !(writer->described_sites[site / 8] >> site % 8 & 1)) {
            describe_site(writer, site);
        }
        at = put_hex(begin_event(writer, entry->time_us, 'a'), entry->address);
        at = put_hex(put_hex(at, entry->size), entry->stream);
        at = site ? put_decimal(at, site) : at;
        break;
    case VRK_EVENT_FREED:
    case VRK_EVENT_FREE_COMPLETED:
        at = put_hex(begin_event(writer, entry->time_us, 'f'), entry->address);
        break;
    case VRK_EVENT_FREE_REQUESTED:
        at = put_hex(begin_event(writer, entry->time_us, 'p'), entry->address);
        break;
    case VRK_ENTRY_EMPTIED:
        at = begin_event(writer, entry->time_us, 'e');
        break;
    case VRK_EVENT_OOM:
        at = put_decimal(begin_event(writer, entry->time_us, 'o'), entry->size);
        at = put_decimal(put_hex(at, entry->stream), entry->address);
        break;
    default:
        return; /* a replay makes its own segments */
    }
    end_line(writer, at);
}

static size_t put_queues(vrk_trace_stream *writer)
{
    vrk_event_log *events = writer->events;
    size_t total = 0;
    events->flush_due = 0;
    for (vrk_cache *cache = events->allocator->caches; cache; cache = cache->next) {
        if (cache->kind != VRK_MEMORY_DEVICE) {
            continue;
        }
        if (!vrk_event_log_take_queue(events, cache, VRK_FOR_FILE, &writer->batch)) {
            writer->error = ENOMEM;
        }
        if (writer->batch.count > 0) {
            select_device(writer, cache);
        }
        for (size_t i = 0; i < writer->batch.count; i++) {
            put_entry(writer, &writer->batch.items[i]);
        }
        total += writer->batch.count;
    }
    return total;
}

static void end_recording(vrk_trace_stream *writer)
{
    vrk_event_log_set_queue(writer->events, VRK_FOR_FILE, false);
    int file = atomic_exchange(&writer->file, -1);
    if (file >= 0 && close(file) != 0 && !writer->error) {
        writer->error = errno;
    }
    if (writer->error) {
        vrk_warn(writer->events->allocator->warner,
                 "cannot write record_file \"%s\": %s. The program goes on without recording",
                 vrk_show(writer->path, strlen(writer->path)).text, strerror(writer->error));
    }
}

static void send(vrk_trace_stream *writer)
{
    write_buffer(writer);
    if (writer->error) {
        end_recording(writer);
    }
}

/* The mutex is held. It gives the number of entries. */
static size_t flush(vrk_trace_stream *writer)
{
    if (writer->file < 0) {
        writer->events->flush_due = 0;
        return 0;
    }
    size_t count = put_queues(writer);
    send(writer);
    return count;
}

/* It lets go of the mutex meanwhile. */
static void nap(vrk_trace_stream *writer, long nanoseconds)
{
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    end.tv_nsec += nanoseconds;
    end.tv_sec += end.tv_nsec / NS_PER_SECOND;
    end.tv_nsec %= NS_PER_SECOND;
    pthread_cond_timedwait(&writer->has_backlog, &writer->mutex.mutex, &end);
}

static void *keep_writing(void *argument)
{
    vrk_trace_stream *writer = argument;
    pthread_setname_np(pthread_self(), "vramkeep-record");
    vrk_mutex_lock(&writer->mutex);
    while (writer->file >= 0) {
        nap(writer, flush(writer) < BUSY_ENTRIES ? IDLE_NAP_NS : BUSY_NAP_NS);
    }
    writer->has_thread = false;
    vrk_mutex_unlock(&writer->mutex);
    return NULL;
}

/* The program's signals are not for our thread. */
static int start_thread(vrk_trace_stream *writer)
{
    pthread_t thread;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, keep_writing, writer);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    writer->has_thread = !error;
    return error ? error : pthread_detach(thread);
}

/* Gives -1 and EWOULDBLOCK if another process is recording there. A pipe that has no reader is
 * refused, not waited for. */
static int claim_file(const char *path)
{
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
    struct stat status;
    if (file < 0 || fcntl(file, F_SETFL, 0) != 0 || fstat(file, &status) != 0 ||
        !S_ISREG(status.st_mode)) {
        return file;
    }
    if ((flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) || ftruncate(file, 0) != 0) {
        int error = errno;
        close(file);
        errno = error;
        return -1;
    }
    return file;
}

static int open_file(vrk_trace_stream *writer, const char *pattern)
{
    char *path = writer->path;
    if (vrk_expand_path(pattern, path) != VRK_OK) {
        return ENAMETOOLONG;
    }
    writer->file = claim_file(path);
    if (writer->file < 0 && errno == EWOULDBLOCK) {
        vrk_append(path, PATH_MAX, ".%d", (int)getpid());
        vrk_warn(writer->events->allocator->warner,
                 "another process is writing record_file, so this one writes \"%s\"; put %%p or "
                 "%%r in the name",
                 vrk_show(path, strlen(path)).text);
        writer->file = claim_file(path);
    }
    if (writer->file < 0) {
        return errno;
    }
    return writer->has_thread ? 0 : start_thread(writer);
}

void vrk_trace_stream_open(vrk_trace_stream *writer, const char *pattern, const char *settings)
{
    vrk_mutex_lock(&writer->mutex);
    writer->device = -1;
    writer->time_us = writer->described_devices = 0;
    memset(writer->described_sites, 0, sizeof writer->described_sites);
    writer->error = open_file(writer, pattern);
    end_line(writer, put_text(begin_line(writer, '#'), ' ', "vramkeep-trace 1 streamed"));
    end_line(writer, put_text(begin_line(writer, 'g'), ' ', settings));
    send(writer);
    if (writer->file >= 0) {
        vrk_event_log_set_queue(writer->events, VRK_FOR_FILE, true);
        flush(writer);
    }
    vrk_mutex_unlock(&writer->mutex);
}

void vrk_trace_stream_close(vrk_trace_stream *writer)
{
    vrk_mutex_lock(&writer->mutex);
    flush(writer);
    if (writer->file >= 0) {
        end_recording(writer);
    }
    writer->error = 0;
    vrk_mutex_unlock(&writer->mutex);
}

vrk_status vrk_trace_stream_flush(vrk_trace_stream *writer)
{
    vrk_mutex_lock(&writer->mutex);
    flush(writer);
    errno = writer->error;
    vrk_status status = writer->error ? vrk_fail_to_write(writer->path) : VRK_OK;
    vrk_mutex_unlock(&writer->mutex);
    return status;
}

void vrk_trace_stream_catch_up(vrk_trace_stream *writer)
{
    atomic_uint *flush_due = &writer->events->flush_due;
    /* Left to its nap, the writer would let a burst fill the queue. */
    if (atomic_fetch_and(flush_due, ~(unsigned)VRK_WAKE_WRITER) & VRK_WAKE_WRITER) {
        pthread_cond_signal(&writer->has_backlog);
    }
    /* This thread can go on as soon as the writer has taken the queue, and before it is written. */
    while (*flush_due & VRK_FLUSH_NOW && writer->file >= 0) {
        pthread_cond_signal(&writer->has_backlog);
        nanosleep(&(struct timespec){0, BUSY_NAP_NS}, NULL);
    }
    if (*flush_due && vrk_mutex_try(&writer->mutex)) {
        flush(writer);
        vrk_mutex_unlock(&writer->mutex);
    }
}

void vrk_trace_stream_note(vrk_trace_stream *writer, uint64_t time_us, char kind, const char *text)
{
    vrk_mutex_lock(&writer->mutex);
    if (writer->file >= 0) {
        put_queues(writer);
        end_line(writer, put_text(begin_event(writer, time_us, kind), ' ', text));
        send(writer);
    }
    vrk_mutex_unlock(&writer->mutex);
}

vrk_mutex *vrk_trace_stream_mutex(vrk_trace_stream *writer)
{
    return &writer->mutex;
}

void vrk_trace_stream_abandon(vrk_trace_stream *writer)
{
    if (writer->file >= 0) {
        close(writer->file);
    }
}
