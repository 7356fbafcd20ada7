#include "device/window.h"

#include "device/staging.h"
#include "device/vector.h"

#include <ferry/base.h>
#include <stdlib.h>

static int check_allowed(void)
{
    const char *setting = secure_getenv("FERRY_WINDOW");
    return setting && strcmp(setting, "off") == 0 ? fail_plain(-ENOTSUP, "$FERRY_WINDOW is off")
                                                  : 0;
}

int ferry__window_obstacle(const struct device_memory *memory)
{
    if (memory->fd < 0)
        return fail_plain(-ENOTSUP, "the memory was not allocated for export; ferry_buf_new makes "
                                    "memory that can be mapped");
    return check_allowed();
}

int ferry__window_probe(struct device *device)
{
    int err = check_allowed();
    return err ? err : ferry__vulkan_start(device);
}

/* Whether the CPU and the device each see what the other wrote. */
static int exchange_words(struct device_memory *scratch)
{
    uint64_t word = scratch->tag.id, seen_by_cpu = 0, seen_by_device = 0;
    char *last = scratch->address + scratch->size - sizeof word;
    ferry__window_store(ferry__vectors(), scratch->window.data, &word, sizeof word);
    int err = ferry__copy_staged(scratch->device, last, &word, sizeof word, TO_DEVICE);
    if (!err)
        err = ferry__copy_staged(scratch->device, &seen_by_device, scratch->address, sizeof word,
                                 FROM_DEVICE);
    if (err)
        return err;
    ferry__window_load(ferry__vectors(), &seen_by_cpu,
                       scratch->window.data + (last - scratch->address), sizeof word);
    if (seen_by_cpu != word || seen_by_device != word)
        return fail_plain(-ENOTSUP, "this driver's Vulkan and CUDA do not see each other's writes");
    return 0;
}

/* No standard says that Vulkan can import what CUDA exports, so a device has to show it once. */
static int test_device(struct device *device)
{
    if (load_relaxed(&device->window_tested))
        return 0;
    struct device_memory *scratch;
    int err = ferry__vulkan_start(device);
    if (err || (err = ferry__memory_new(&scratch, device, 1)))
        return err;
    err = ferry__vulkan_map(scratch);
    if (!err)
        err = exchange_words(scratch);
    ferry__memory_free(scratch);
    store_relaxed(&device->window_tested, !err);
    return err;
}

int ferry__window_open(struct device_memory *memory)
{
    int err = 0;
    pthread_mutex_lock(&memory->mutex);
    if (!memory->window.data && !(err = ferry__window_obstacle(memory)) &&
        !(err = test_device(memory->device)))
        err = ferry__vulkan_map(memory);
    if (!err)
        memory->window.users++; /* pairs with window_enter */
    else if (!memory->window.refusal)
        memory->window.refusal = strdup(ferry_error());
    pthread_mutex_unlock(&memory->mutex);
    return err ? fail(err, "the CPU has no window onto this memory: %s", ferry_error()) : 0;
}

void ferry__window_leave(struct device_memory *memory)
{
    if (likely(--memory->window.users))
        return;
    pthread_mutex_lock(&memory->mutex);
    if (!memory->window.users)
        ferry__window_close(memory);
    pthread_mutex_unlock(&memory->mutex);
}

void ferry__window_close(struct device_memory *memory)
{
    if (atomic_exchange(&memory->window.data, NULL))
        ferry__vulkan_unmap(memory);
}
