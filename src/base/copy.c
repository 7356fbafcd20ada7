#include "base/util.h"

/* For a piece of this size the C library uses the string instruction, which overwrites whole cache
 * lines without fetching them. For more it may use vector stores, and each of those first pulls its
 * line from the core that read it last: under half the speed between distant cores. */
void ferry__copy_long(void *dst, const void *src, size_t len)
{
    for (size_t done = 0; done < len; done += COPY_PIECE)
        memcpy((char *)dst + done, (const char *)src + done, min_u64(len - done, COPY_PIECE));
}
