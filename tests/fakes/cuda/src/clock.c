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

/* Each stream notes its place in the clock, which makes the merge linear. */
void clock_merge(Clock *clock, const Clock *other)
{
    clock_settle(clock);
    for (size_t i = 0; i < clock->count; i++) {
        clock->items[i].stream->merge_place = i;
    }
    for (size_t i = 0; i < other->count; i++) {
        Point point = other->items[i];
        size_t place = point.stream->merge_place;
        if (is_finished(point)) {
            continue;
        }
        if (place >= clock->count || clock->items[place].stream != point.stream) {
            PUSH(*clock, point);
        } else if (clock->items[place].work < point.work) {
            clock->items[place] = point;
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
