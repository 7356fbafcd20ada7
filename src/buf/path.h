/* Which way bytes take between the host and a device. The limits are where the times cross on an
 * H100 behind PCIe 5; `./dev bench gpu/` shows how well they fit another machine. */
#ifndef FERRY_BUF_PATH_H
#define FERRY_BUF_PATH_H

#include "device/device.h"

enum path {
    PATH_WINDOW, /* the CPU's own stores and loads */
    PATH_DIRECT, /* the copy engine, which takes microseconds to start */
    PATH_STAGED, /* the same, and a memcpy */
};

/* The longest transfer for which the window is fastest. Stores are posted, while loads wait. */
static inline size_t window_limit(enum direction direction, bool pinned)
{
    if (direction == FROM_DEVICE)
        return 6 * KiB;
    return pinned ? 160 * KiB : 8 * MiB;
}

/* Finding out whether memory is pinned takes longer than a short transfer. */
static inline bool pinning_matters(enum direction direction, size_t len, bool has_window)
{
    return !has_window || len > window_limit(direction, true);
}

static inline enum path choose_path(enum direction direction, size_t len, bool has_window,
                                    bool pinned)
{
    if (has_window && len <= window_limit(direction, pinned))
        return PATH_WINDOW;
    return pinned ? PATH_DIRECT : PATH_STAGED;
}

#endif
