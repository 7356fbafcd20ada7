/* A way to pass numbered messages between two processes. A player that defines these gets its plays
 * from exchange.c, so that ferry, the floor and the peers all run the same loops. */
#ifndef BENCH_LINK_H
#define BENCH_LINK_H

#include "player.h"

/* Calls fork_far_end(), and connects the two ends. */
void link_open(void);

/* Sends message `seq`, of `len` bytes; `more` says that another follows at once. */
void link_send(uint64_t seq, size_t len, bool more);

/* Waits for the next message, and checks that it is `seq`, whole. */
void link_recv(uint64_t seq, size_t len);

void link_close(void);

#endif
