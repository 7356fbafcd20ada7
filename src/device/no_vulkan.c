/* In place of vulkan.c, where its headers are missing. */
#include "device/window.h"

int ferry__vulkan_start(struct device *device)
{
    (void)device;
    return fail_plain(-ENOTSUP, "ferry was built without Vulkan's headers; install libvulkan-dev "
                                "and build it again");
}

int ferry__vulkan_map(struct device_memory *memory)
{
    return ferry__vulkan_start(memory->device);
}

void ferry__vulkan_unmap(struct device_memory *memory)
{
    (void)memory;
}
