#include "with_pages.h"

ferry_batch batch_of(const struct work *work, ferry_buf *buf)
{
    return (ferry_batch){
        .op = work->gcm ? FERRY_PAGES_SEAL : FERRY_PAGES_KEYSTREAM,
        .count = work->count,
        .page_len = PAGE,
        .key_len = work->key_len,
        .own_ivs = true,
        .in = {.buf = buf},
        .out = {.buf = buf, .offset = work->out - work->in},
        .keys = {.buf = buf, .offset = work->keys - work->in, .stride = ITEM},
        .ivs = {.buf = buf, .offset = work->ivs - work->in, .stride = ITEM},
        .tags = {.buf = buf, .offset = work->tags - work->in, .stride = ITEM},
    };
}
