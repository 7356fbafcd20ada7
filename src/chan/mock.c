#include "chan/mock.h"

static void cut_nothing(struct link *link)
{
    (void)link;
}

void ferry__mock_load(struct mock *mock, const void *payload, size_t len, size_t size)
{
    static const struct transport nowhere = {.cut = cut_nothing};
    ferry_chan *chan = &mock->chan;
    if (!chan->link) {
        mock->link.transport = &nowhere;
        mock->region.base = mock->ring;
        mock->import = (struct import){.region = &mock->region, .known = true, .pinned = true};
        chan->generation = ferry__generation;
        chan->link = &mock->link;
        chan->borrowed.lock = (struct lock)LOCK_INIT;
        chan->rx.lane = chan->tx.lane = &mock->lane;
        chan->rx.ring = (struct ring){mock->ring, MOCK_RING};
        chan->rx.imports = &mock->import;
        chan->rx.import_count = 1;
    }
    mock->region.size = size;
    chan->rx.pos = chan->rx.released = 0;
    uint64_t offset = payload_offset(0, 1, len);
    *refs_at(&chan->rx.ring, 0) = (struct wire_ref){.len = size, .flags = REF_LENT};
    memcpy(mock->ring + offset, payload, len);
    store_relaxed(header_at(&chan->rx.ring, 0), record_header(0, 1, offset, len));
}

void ferry__chan_warm(ferry_chan *chan)
{
    struct receiver *rx = &chan->rx;
    prefetch_range(chan, offsetof(ferry_chan, member));
    prefetch_range(rx, sizeof *chan - offsetof(ferry_chan, rx));
    prefetch_range(chan->link, sizeof *chan->link);
    prefetch_to_write(&rx->lane->released);
    prefetch_to_write(&rx->lane->room_bell);
    __builtin_prefetch(rx->lane->fates);
    for (uint32_t i = 0; i < min_u64(rx->import_count, 16); i++)
        if (rx->imports[i].region)
            prefetch_range(rx->imports[i].region, sizeof(struct region));
}
