/* Vector clocks over pending work. */
#include "streams.h"

static bool is_finished(Point point)
{
    return point.work <= point.stream->last_finished;
}

void clock_add(Clock *clock, Point point)
{
    if (is_finished(point)) {
        return;
    }
    for (size_t i = 0; i < clock->count; i++) {
        Point *known = &clock->items[i];
        if (known->stream == point.stream) {
            known->work = point.work > known->work ? point.work : known->work;
            return;
        }
    }
    PUSH(*clock, point);
}

void clock_merge(Clock *clock, const Clock *other)
{
    bool was_empty = clock_settle(clock);
    for (size_t i = 0; i < other->count; i++) {
        if (!was_empty) {
            clock_add(clock, other->items[i]);
        } else if (!is_finished(other->items[i])) {
            PUSH(*clock, other->items[i]);
        }
    }
}

bool clock_covers(const Clock *clock, const Stream *stream, uint64_t work)
{
    for (size_t i = 0; i < clock->count; i++) {
        if (clock->items[i].stream == stream) {
            return clock->items[i].work >= work;
        }
    }
    return false;
}

bool clock_settle(Clock *clock)
{
    for (size_t i = clock->count; i-- > 0;) {
        if (is_finished(clock->items[i])) {
            clock->items[i] = clock->items[--clock->count];
        }
    }
    return clock->count == 0;
}
