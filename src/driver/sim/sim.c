/* Opening the simulated driver, and its devices and streams. */
#include "driver/sim/internal.h"

#include <stdlib.h>

static int current_device(const vrk_sim *s)
{
    return s->driver.device_count == 1 ? 0 : (int)(intptr_t)pthread_getspecific(s->current_device);
}

/* A simulated stream is a handle on a device: the same handle elsewhere is another stream. */
static vrk_stream_key key_of(vrk_stream stream, int device)
{
    return (stream ? (uintptr_t)stream : 1) ^ ((uint64_t)(device + 1) << 56);
}

static vrk_stream_key sim_identify(vrk_driver *driver, vrk_stream stream)
{
    return key_of(stream, current_device(vrk_sim_of(driver)));
}

static vrk_stream_key sim_identify_on(vrk_driver *driver, vrk_stream stream, int device)
{
    (void)driver;
    return key_of(stream, device);
}

static vrk_status sim_resolve(vrk_driver *driver, vrk_stream stream, int device,
                              vrk_stream_facts *facts)
{
    vrk_sim *s = vrk_sim_of(driver);
    if (device == VRK_DEVICE_OF_STREAM) {
        device = current_device(s);
    }
    *facts =
        (vrk_stream_facts){.context = &s->devices[device].context, .key = key_of(stream, device)};
    return VRK_OK;
}

static vrk_status sim_describe(vrk_driver *driver, int device, vrk_device_facts *facts)
{
    *facts = (vrk_device_facts){.name = "simulated", .total_bytes = vrk_sim_of(driver)->capacity};
    snprintf(facts->uuid, sizeof facts->uuid, "SIM-%d", device);
    return VRK_OK;
}

static vrk_status sim_free_bytes(vrk_driver *driver, vrk_context *context, size_t *bytes)
{
    vrk_sim *s = vrk_sim_of(driver);
    vrk_mutex_lock(&s->mutex);
    *bytes = s->capacity - s->devices[context->device].used;
    vrk_mutex_unlock(&s->mutex);
    return VRK_OK;
}

static int sim_current_device(vrk_driver *driver)
{
    return current_device(vrk_sim_of(driver));
}

static vrk_context *sim_known_primary(vrk_driver *driver, int device)
{
    return &vrk_sim_of(driver)->devices[device].context;
}

static void sim_forget(vrk_driver *driver, vrk_context *context)
{
    (void)driver, (void)context;
}

static void sim_close(vrk_driver *driver)
{
    vrk_sim *s = vrk_sim_of(driver);
    pthread_key_delete(s->current_device);
    free(s);
}

static void add_device_ops(vrk_driver_ops *ops)
{
    ops->identify = sim_identify;
    ops->identify_on = sim_identify_on;
    ops->resolve = sim_resolve;
    ops->describe = sim_describe;
    ops->free_bytes = sim_free_bytes;
    ops->current_device = sim_current_device;
    ops->known_primary = sim_known_primary;
    ops->forget = sim_forget;
    ops->close = sim_close;
}

vrk_status vrk_sim_open(const vrk_settings *settings, bool has_bytes, vrk_driver **driver)
{
    vrk_sim *s = calloc(1, sizeof *s);
    if (!s || pthread_key_create(&s->current_device, NULL) != 0) {
        free(s);
        return vrk_fail_host_memory();
    }
    add_device_ops(&s->driver.ops);
    vrk_sim_add_memory_ops(&s->driver.ops);
    vrk_sim_add_page_ops(&s->driver.ops);
    vrk_sim_add_content_ops(&s->driver.ops);
    vrk_sim_add_event_ops(&s->driver.ops);
    s->driver.device_count = (int)settings->sim_devices;
    s->driver.is_simulated = true;
    s->has_bytes = has_bytes;
    s->capacity = settings->sim_capacity;
    s->next_address = (uintptr_t)1 << 32;
    s->mutex = (vrk_mutex)VRK_MUTEX(VRK_RANK_LEAF);
    for (int i = 0; i < s->driver.device_count; i++) {
        s->devices[i].context.device = i;
        s->devices[i].context.is_primary = true;
        s->devices[i].used = vrk_min(settings->sim_outside, s->capacity);
    }
    *driver = &s->driver;
    return VRK_OK;
}

vrk_status vrk_sim_choose_device(vrk_driver *driver, int device)
{
    if (pthread_setspecific(vrk_sim_of(driver)->current_device, (void *)(intptr_t)device) != 0) {
        return vrk_fail_host_memory();
    }
    return VRK_OK;
}

vrk_sim_calls vrk_sim_count_calls(vrk_driver *driver)
{
    vrk_sim *s = vrk_sim_of(driver);
    vrk_mutex_lock(&s->mutex);
    vrk_sim_calls calls = s->calls;
    vrk_mutex_unlock(&s->mutex);
    return calls;
}
