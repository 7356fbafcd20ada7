/* A ferry stream each way. Only a frame's first word is written and read, as with iceoryx.
 * Mode "poll" receives with a time-out of 0, and "deep" has the depth of iceoryx's queue. */
#include "link.h"
#include "with_streams.h"

static ferry_pub *pub;
static ferry_sub *sub;
static int64_t timeout_ns;

void link_open(void)
{
    struct address ways[] = {address_for("there"), address_for("back")};

    fork_far_end();
    pub = publisher_for(ways[player.is_far], 1);
    sub = subscriber_to(ways[!player.is_far], in_mode("deep") ? 256 : 0);
    timeout_ns = in_mode("poll") ? 0 : FERRY_FOREVER;
}

void link_send(uint64_t seq, size_t len, bool more)
{
    (void)more;
    send_word(pub, len, seq);
}

void link_recv(uint64_t seq, size_t len)
{
    recv_word(sub, len, seq, timeout_ns);
}

void link_close(void)
{
    ferry_sub_close(sub);
    ferry_pub_close(pub);
}
