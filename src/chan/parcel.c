/* Handles for received buffers. Those of a released message are kept for the next, so that a steady
 * flow allocates nothing. */
#include "chan/chan.h"

#include <stdlib.h>

struct parcel {
    struct list node;
    unsigned count;
    ferry_buf *bufs[FERRY_MAX_BUFS + 1];
};

void ferry__received_init(struct received *received, ferry_chan *chan, const struct view *view,
                          void (*dispose)(ferry_buf *))
{
    unsigned flags = (view->flags & REF_READ_ONLY ? BUF_READ_ONLY : 0) |
                     (view->flags & REF_LENT ? BUF_RECYCLED | BUF_BORROWED : 0) |
                     (view->flags & REF_ONE_PEER ? BUF_ONE_PEER : 0);
    ferry__region_pin(view->region);
    buf_init(&received->buf, view->region, view->data, view->len, flags, dispose);
    received->lender = view->flags & REF_LENT ? chan : NULL;
    received->loan = view->loan;
    if (received->lender)
        count_ref(&chan->refs);
}

void ferry__received_end(struct received *received)
{
    ferry_chan *lender = received->lender;
    if (lender && !inherited(lender->generation)) {
        ferry__loan_return(lender, received->loan, load_relaxed(&received->buf.spoiled));
        ferry__chan_unref(lender);
    }
    ferry__region_unpin(received->buf.region);
}

static void dispose_received(ferry_buf *buf)
{
    struct received *received = container_of(buf, struct received, buf);
    ferry__received_end(received);
    free(received);
}

int ferry__view_keep(ferry_buf **out, ferry_chan *chan, const struct view *view)
{
    struct received *received = malloc(sizeof *received);
    if (!received)
        return fail_memory();
    ferry__received_init(received, chan, view, dispose_received);
    *out = &received->buf;
    return 0;
}

/* Allocates before a message is taken, so that running out of memory loses nothing. */
int ferry__parcel_stock(ferry_chan *chan, unsigned count)
{
    struct receiver *rx = &chan->rx;
    if (list_empty(&rx->spare_parcels)) {
        struct parcel *parcel = malloc(sizeof *parcel);
        if (!parcel)
            return fail_memory();
        list_append(&rx->spare_parcels, &parcel->node);
    }
    struct received **at = &rx->spare_bufs;
    for (; count; count--, at = &(*at)->next_spare)
        if (!*at && !(*at = calloc(1, sizeof **at)))
            return fail_memory();
    return 0;
}

void ferry__parcel_fill(ferry_chan *chan, struct arrival *arrival, ferry_msg *msg)
{
    struct receiver *rx = &chan->rx;
    struct parcel *parcel = container_of(list_pop(&rx->spare_parcels), struct parcel, node);
    list_append(&rx->parcels, &parcel->node);
    parcel->count = arrival->count + arrival->spilled;
    for (unsigned i = 0; i < parcel->count; i++) {
        struct received *received = rx->spare_bufs;
        rx->spare_bufs = received->next_spare;
        ferry__received_init(received, chan, &arrival->views[i], dispose_received);
        parcel->bufs[i] = &received->buf;
    }
    *msg = (ferry_msg){
        .data = arrival->data,
        .len = arrival->len,
        .bufs = arrival->count ? parcel->bufs : NULL,
        .nbufs = arrival->count,
        .reserved = {[MSG_START] = arrival->start,
                     [MSG_END] = arrival->end,
                     [MSG_PARCEL] = (uintptr_t)parcel},
    };
}

void ferry__parcel_release(ferry_chan *chan, void *released)
{
    struct receiver *rx = &chan->rx;
    struct parcel *parcel = released;
    for (unsigned i = 0; i < parcel->count; i++) {
        struct received *received = container_of(parcel->bufs[i], struct received, buf);
        if (count_unref(&received->buf.refs)) {
            ferry__received_end(received);
            received->next_spare = rx->spare_bufs;
            rx->spare_bufs = received;
        }
    }
    list_remove(&parcel->node);
    list_append(&rx->spare_parcels, &parcel->node);
}

void ferry__parcels_free(ferry_chan *chan)
{
    struct receiver *rx = &chan->rx;
    list_each (parcel, &rx->parcels, struct parcel, node)
        ferry__parcel_release(chan, parcel);
    while (!list_empty(&rx->spare_parcels))
        free(container_of(list_pop(&rx->spare_parcels), struct parcel, node));
    while (rx->spare_bufs) {
        struct received *spare = rx->spare_bufs;
        rx->spare_bufs = spare->next_spare;
        free(spare);
    }
}
