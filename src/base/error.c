#include "base/error.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct messages {
    char draft[VRK_MESSAGE_MAX];
    char last[VRK_MESSAGE_MAX];
} messages;

static const char lost_message[] = "the host has no memory, even to describe the failure";

/* On the heap, because it is too large for VRK_THREAD_LOCAL. */
static VRK_THREAD_LOCAL messages *thread_messages;
static VRK_THREAD_LOCAL bool draft_was_lost;
static VRK_THREAD_LOCAL bool last_was_lost;

static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t key;
static bool key_exists;

static void drop_messages(void *owned)
{
    thread_messages = NULL;
    free(owned);
}

static void make_key(void)
{
    key_exists = pthread_key_create(&key, drop_messages) == 0;
}

static messages *own_messages(void)
{
    if (!thread_messages) {
        pthread_once(&key_once, make_key);
        thread_messages = calloc(1, sizeof *thread_messages);
        if (thread_messages && key_exists) {
            pthread_setspecific(key, thread_messages);
        }
    }
    return thread_messages;
}

void vrk_error_write(const char *format, ...)
{
    char text[VRK_MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    messages *own = own_messages();
    draft_was_lost = !own;
    if (own) {
        memcpy(own->draft, text, strlen(text) + 1);
    }
}

const char *vrk_error_draft(void)
{
    if (draft_was_lost) {
        return lost_message;
    }
    return thread_messages ? thread_messages->draft : "";
}

void vrk_error_commit(void)
{
    last_was_lost = draft_was_lost;
    if (thread_messages) {
        memcpy(thread_messages->last, thread_messages->draft, VRK_MESSAGE_MAX);
    }
}

const char *vrk_error_last(void)
{
    if (last_was_lost) {
        return lost_message;
    }
    return thread_messages ? thread_messages->last : "";
}

void vrk_warn(const vrk_warner *warner, const char *format, ...)
{
    if (!warner || !warner->deliver) {
        return;
    }
    char text[VRK_MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    warner->deliver(text, warner->user_data);
}
