/* Copies to and from memory that is mapped write-combined, where memcpy may be slow or wrong: only
 * aligned accesses are safe, stores linger until a fence, and each load crosses the bus. */
#ifndef FERRY_DEVICE_VECTOR_H
#define FERRY_DEVICE_VECTOR_H

#include "base/util.h"

/* One instruction set's loops. They move whole cache lines, aligned on the window's side. */
struct vectors {
    const char *name;
    bool (*usable)(void);
    void (*store)(char *window, const char *src, size_t len);
    void (*load)(char *dst, const char *window, size_t len);
};

/* Widest first. The last is always usable, and is followed by an entry with no name. */
extern const struct vectors ferry__all_vectors[];

/* The widest that this CPU has. */
const struct vectors *ferry__vectors(void);

/* Sends the stores so far on their way, ahead of any later one. */
void ferry__window_fence(void);

/* Any size and alignment. It ends with that fence. */
void ferry__window_store(const struct vectors *vectors, char *window, const void *src, size_t len);
/* Any size and alignment. It may load the rest of the first and last cache lines. */
void ferry__window_load(const struct vectors *vectors, void *dst, const char *window, size_t len);

#endif
