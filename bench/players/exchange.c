/* The plays of every link. Each direction numbers its messages from 1. */
#include "link.h"

enum {
    RECEIPT_LEN = sizeof(uint64_t)
};

static uint64_t sent, received;

static void ping(uint64_t count)
{
    while (count--) {
        link_send(++sent, player.size, false);
        link_recv(++received, player.size);
    }
}

static void pong(uint64_t count)
{
    while (count--) {
        link_recv(++received, player.size);
        link_send(++sent, player.size, false);
    }
}

/* A batch ends when the far end has read it all, not when the last message has left. */
static void pour(uint64_t count)
{
    while (count--)
        link_send(++sent, player.size, count > 0);
    link_recv(++received, RECEIPT_LEN);
}

static void drain(uint64_t count)
{
    while (count--)
        link_recv(++received, player.size);
    link_send(++sent, RECEIPT_LEN, false);
}

const struct play plays[] = {
    {"round-trip", link_open, .near = ping, .far = pong, .close = link_close, .round_trips = true},
    {"one-way", link_open, .near = pour, .far = drain, .close = link_close},
    {0},
};
