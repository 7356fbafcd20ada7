/* Just enough Vulkan to import another API's allocation and map it. */
#include "base/log.h"
#include "device/window.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <vulkan/vulkan.h>

#define CALLS(X)                                                                                   \
    X(vkAllocateMemory)                                                                            \
    X(vkCreateDevice)                                                                              \
    X(vkCreateInstance)                                                                            \
    X(vkEnumeratePhysicalDevices)                                                                  \
    X(vkFreeMemory)                                                                                \
    X(vkGetPhysicalDeviceMemoryProperties)                                                         \
    X(vkGetPhysicalDeviceProperties2)                                                              \
    X(vkGetInstanceProcAddr)                                                                       \
    X(vkMapMemory)

/* Vulkan's view of one device, or why it has none. */
struct gpu {
    const struct device *device;
    VkDevice handle;
    uint32_t memory_type;
    bool cached;
    char why_not[256];
};

static struct {
    CALLS(DECLARE_CALL)
} vk;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* for what follows */
static VkInstance instance;
static struct gpu gpus[MOST_DEVICES];

static VkBool32 pass_message(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                             VkDebugUtilsMessageTypeFlagsEXT type,
                             const VkDebugUtilsMessengerCallbackDataEXT *message, void *user)
{
    (void)severity, (void)type, (void)user;
    ferry__log(FERRY_LOG_INFO, "Vulkan: %s", message->pMessage);
    return VK_FALSE;
}

static int create_instance(void)
{
    void *loader = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!loader)
        return fail_plain(-ENOTSUP, "the Vulkan loader is missing; install libvulkan1");
#define ENTRY(name) {#name, (void **)&vk.name},
    static const struct call_slot slots[] = {CALLS(ENTRY)};
    if (ferry__find_calls(loader, "the Vulkan loader", slots, COUNT(slots)))
        return -ENOTSUP;

    VkDebugUtilsMessengerCreateInfoEXT messenger = {
        .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
        .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                           VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_GENERAL_BIT_EXT,
        .pfnUserCallback = pass_message,
    };
    VkInstanceCreateInfo plan = {
        .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
        .pNext = &messenger,
        .pApplicationInfo = &(VkApplicationInfo){.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                                 .pEngineName = "ferry",
                                                 .apiVersion = VK_API_VERSION_1_1},
        .enabledExtensionCount = 1,
        .ppEnabledExtensionNames = (const char *[]){VK_EXT_DEBUG_UTILS_EXTENSION_NAME},
    };
    VkResult result = vk.vkCreateInstance(&plan, NULL, &instance);
    if (result != VK_SUCCESS) {
        instance = VK_NULL_HANDLE;
        return fail(-ENOTSUP,
                    "Vulkan finds no driver (error %d); install NVIDIA's, with libegl1, or give "
                    "the container the graphics capability",
                    result);
    }
    PFN_vkCreateDebugUtilsMessengerEXT listen =
        (PFN_vkCreateDebugUtilsMessengerEXT)vk.vkGetInstanceProcAddr(
            instance, "vkCreateDebugUtilsMessengerEXT");
    if (listen)
        listen(instance, &messenger, NULL, &(VkDebugUtilsMessengerEXT){0});
    return 0;
}

static VkPhysicalDevice find_physical(const unsigned char *uuid)
{
    VkPhysicalDevice all[MOST_DEVICES];
    uint32_t count = COUNT(all);
    if (vk.vkEnumeratePhysicalDevices(instance, &count, all) < 0)
        return NULL;
    for (uint32_t i = 0; i < count; i++) {
        VkPhysicalDeviceIDProperties ids = {.sType =
                                                VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
        VkPhysicalDeviceProperties2 properties = {
            .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &ids};
        vk.vkGetPhysicalDeviceProperties2(all[i], &properties);
        if (memcmp(ids.deviceUUID, uuid, UUID_SIZE) == 0)
            return all[i];
    }
    return NULL;
}

static bool choose_memory_type(struct gpu *gpu, VkPhysicalDevice physical)
{
    const VkMemoryPropertyFlags needed = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT |
                                         VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
                                         VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    VkPhysicalDeviceMemoryProperties memory;
    vk.vkGetPhysicalDeviceMemoryProperties(physical, &memory);
    for (uint32_t i = 0; i < memory.memoryTypeCount; i++) {
        VkMemoryPropertyFlags flags = memory.memoryTypes[i].propertyFlags;
        if ((flags & needed) == needed) {
            gpu->memory_type = i;
            gpu->cached = flags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
            return true;
        }
    }
    return false;
}

static int open_gpu(struct gpu *gpu)
{
    int err = instance ? 0 : create_instance();
    if (err)
        return err;
    VkPhysicalDevice physical = find_physical(gpu->device->uuid);
    if (!physical)
        return fail_plain(-ENOTSUP, "Vulkan does not list this GPU; install NVIDIA's Vulkan "
                                    "driver, or give the container the graphics capability");
    if (!choose_memory_type(gpu, physical))
        return fail_plain(-ENOTSUP, "this GPU offers no memory that the CPU can map");
    VkDeviceCreateInfo plan = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .queueCreateInfoCount = 1, /* unused, but Vulkan requires one */
        .pQueueCreateInfos =
            &(VkDeviceQueueCreateInfo){.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                       .queueCount = 1,
                                       .pQueuePriorities = &(float){0}},
        .enabledExtensionCount = 1,
        .ppEnabledExtensionNames = (const char *[]){VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME},
    };
    VkResult result = vk.vkCreateDevice(physical, &plan, NULL, &gpu->handle);
    return result ? fail(-ENOTSUP, "Vulkan cannot open this GPU (error %d)", result) : 0;
}

/* Each device is tried once: failing can take as long as succeeding. */
static int find_gpu(const struct gpu **out, const struct device *device)
{
    struct gpu *gpu = gpus;
    pthread_mutex_lock(&mutex);
    while (gpu->device && gpu->device != device)
        gpu++;
    if (!gpu->device) {
        gpu->device = device;
        if (open_gpu(gpu))
            snprintf(gpu->why_not, sizeof gpu->why_not, "%s", ferry_error());
    }
    pthread_mutex_unlock(&mutex);
    *out = gpu;
    return *gpu->why_not ? fail_plain(-ENOTSUP, gpu->why_not) : 0;
}

int ferry__vulkan_start(struct device *device)
{
    const struct gpu *gpu;
    return find_gpu(&gpu, device);
}

int ferry__vulkan_map(struct device_memory *memory)
{
    const struct gpu *gpu;
    int err = find_gpu(&gpu, memory->device);
    if (err)
        return err;
    VkImportMemoryFdInfoKHR import = {.sType = VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR,
                                      .handleType = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT,
                                      .fd = fcntl(memory->fd, F_DUPFD_CLOEXEC, 0)};
    if (import.fd < 0)
        return fail_errno("cannot hand it to Vulkan");
    VkMemoryAllocateInfo plan = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                 .pNext = &import,
                                 .allocationSize = memory->size,
                                 .memoryTypeIndex = gpu->memory_type};
    VkDeviceMemory handle;
    VkResult result = vk.vkAllocateMemory(gpu->handle, &plan, NULL, &handle);
    if (result != VK_SUCCESS) {
        close(import.fd); /* Vulkan takes it only on success */
        return fail(-ENOTSUP, "Vulkan cannot import it (error %d)", result);
    }
    void *data;
    result = vk.vkMapMemory(gpu->handle, handle, 0, VK_WHOLE_SIZE, 0, &data);
    if (result != VK_SUCCESS)
        err = fail(-ENOTSUP,
                   "Vulkan cannot map its %zu bytes (error %d); `nvidia-smi -q` shows the room in "
                   "BAR1, which Resizable BAR enlarges",
                   memory->size, result);
    else if (!memory->writable && mprotect(data, memory->size, PROT_READ))
        err = fail_errno("cannot make it read-only");
    if (err) {
        vk.vkFreeMemory(gpu->handle, handle, NULL);
        return err;
    }
    memory->window.handle = handle;
    memory->window.cached = gpu->cached;
    memory->window.data = data;
    return 0;
}

void ferry__vulkan_unmap(struct device_memory *memory)
{
    const struct gpu *gpu;
    if (find_gpu(&gpu, memory->device) == 0)
        vk.vkFreeMemory(gpu->handle, memory->window.handle, NULL);
}
