/* No work is ever pending, so these have nothing to do. No stream is ever reported as capturing, so
 * the other operations on captures are never called. */
#include "driver/sim/internal.h"

static vrk_status sim_record_all(vrk_driver *driver, vrk_context *context, vrk_driver_event **event)
{
    (void)driver, (void)context;
    *event = NULL;
    return VRK_OK;
}

static vrk_status sim_record(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                             vrk_stream_key identity, vrk_driver_event **event)
{
    (void)stream, (void)identity;
    return sim_record_all(driver, context, event);
}

static vrk_status sim_query(vrk_driver *driver, vrk_context *context,
                            vrk_driver_event *const *events, size_t count, size_t *finished)
{
    (void)driver, (void)context, (void)events;
    *finished = count;
    return VRK_OK;
}

static vrk_status sim_ask_capture(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                                  vrk_stream_facts *facts)
{
    (void)driver, (void)context, (void)stream;
    facts->is_capturing = false;
    return VRK_OK;
}

static vrk_status sim_await(vrk_driver *driver, vrk_context *context, vrk_driver_event *event)
{
    (void)driver, (void)context, (void)event;
    return VRK_OK;
}

static vrk_status sim_order_after(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                                  vrk_driver_event *event)
{
    (void)stream;
    return sim_await(driver, context, event);
}

static void sim_drop_event(vrk_driver *driver, vrk_context *context, vrk_driver_event *event)
{
    (void)driver, (void)context, (void)event;
}

static vrk_status sim_synchronize(vrk_driver *driver, vrk_context *context)
{
    return sim_await(driver, context, NULL);
}

void vrk_sim_add_event_ops(vrk_driver_ops *ops)
{
    ops->record_all = sim_record_all;
    ops->record = sim_record;
    ops->query = sim_query;
    ops->ask_capture = sim_ask_capture;
    ops->await = sim_await;
    ops->order_after = sim_order_after;
    ops->drop_event = sim_drop_event;
    ops->synchronize = sim_synchronize;
}
