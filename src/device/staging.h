/* Blocking copies by a device's copy engine. They run on streams of ferry's own, so they wait for
 * none of the program's work. */
#ifndef FERRY_DEVICE_STAGING_H
#define FERRY_DEVICE_STAGING_H

#include "device/device.h"

/* Each end is on a device or pinned. */
int ferry__copy_direct(struct device *device, void *dst, const void *src, size_t len);

/* The host's end is pageable, so the bytes pass through pinned memory. */
int ferry__copy_staged(struct device *device, void *dst, const void *src, size_t len,
                       enum direction direction);

#endif
