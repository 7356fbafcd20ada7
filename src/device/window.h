/* The CPU's window onto device memory. Vulkan imports the allocation and maps it, which needs no
 * kernel module. */
#ifndef FERRY_DEVICE_WINDOW_H
#define FERRY_DEVICE_WINDOW_H

#include "device/device.h"

/* Adds a user, and opens the window for the first. The memory has been reached. */
int ferry__window_open(struct device_memory *memory);
void ferry__window_leave(struct device_memory *memory);
/* Whoever still uses it: the memory is being freed. */
void ferry__window_close(struct device_memory *memory);

/* Why the memory can have no window, as far as is known without starting Vulkan; or 0. */
int ferry__window_obstacle(const struct device_memory *memory);
/* Starts Vulkan, and tells whether the device offers windows. */
int ferry__window_probe(struct device *device);

/* Adds a user if the window is open. */
static inline bool window_enter(struct window *window)
{
    uint32_t users = load_relaxed(&window->users);
    while (users)
        if (atomic_compare_exchange_weak(&window->users, &users, users + 1))
            return true; /* pairs with the increment in ferry__window_open */
    return false;
}

/* vulkan.c. -ENOTSUP says what is missing. */
int ferry__vulkan_start(struct device *device);
int ferry__vulkan_map(struct device_memory *memory);
void ferry__vulkan_unmap(struct device_memory *memory);

#endif
