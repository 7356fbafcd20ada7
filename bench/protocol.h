/* How ferry-bench talks to a player, the program that acts for one contender:
 *
 *     PLAYER PLAY MODE SIZE NEAR_CPU FAR_CPU
 *
 * Its standard input is a packet socket. It sends a greeting when it is ready, answers each
 * one-byte order with a double, sleeps in between, and exits when the socket closes. */
#ifndef BENCH_PROTOCOL_H
#define BENCH_PROTOCOL_H

/* The exit status, in place of a greeting, of a player whose hardware is missing. */
#define EXIT_ABSENT 77

struct greeting {
    char version[32]; /* of the library that is measured, or empty */
};

enum order {
    ORDER_ROUND = 'r', /* play a round and give its cost, of which less is better */
    ORDER_P99 = 'p',   /* give the p99 of the operations that were timed singly, or NaN */
};

#endif
