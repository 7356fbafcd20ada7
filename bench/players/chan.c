/* A ferry channel, with copying sends and blocking receives. Mode "more" uses FERRY_MORE. */
#include "link.h"
#include "payload.h"
#include "with_ferry.h"

static ferry_chan *chan;
static void *source;
static unsigned more_flag;

void link_open(void)
{
    ends_open();
    chan = ends_connect();
    source = payload_new(player.size);
    more_flag = in_mode("more") ? FERRY_MORE : 0;
}

void link_send(uint64_t seq, size_t len, bool more)
{
    send_payload(chan, source, len, seq, more ? more_flag : 0);
}

void link_recv(uint64_t seq, size_t len)
{
    recv_payload(chan, len, seq);
}

void link_close(void)
{
    ferry_chan_close(chan);
    ends_close();
}
