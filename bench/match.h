/* Runs one case, and judges it.
 *
 * What a cache line costs to move can change within seconds, above all in a virtual machine. So the
 * contenders take turns in rounds of a few milliseconds, and are compared round by round. */
#ifndef BENCH_MATCH_H
#define BENCH_MATCH_H

#include "runner.h"

enum {
    MAX_ROUNDS = 1000
};

/* One variant's figures. Those that could not be had are NaN. */
struct score {
    struct runner runner;
    double costs[MAX_ROUNDS];
    double median;
    double p99;        /* of single operations where they were timed, else of the rounds */
    double difference; /* the median over the rounds of ferry's cost less this one's */
    double speedup;    /* and of this one's cost over ferry's */
};

struct standing {
    const struct contender *contender;
    struct score scores[MAX_VARIANTS];
    size_t nscores;
    const struct score *best;
    enum verdict {
        UNJUDGED,
        MET,
        MISSED,
    } verdict;
};

struct match {
    const struct bench_case *of;
    size_t rounds;
    struct standing standings[MAX_CONTENDERS];
    size_t nstandings; /* 0 if the machine has too few cores */
};

/* The caller frees the match. */
struct match *match_play(const struct bench_case *of, size_t rounds, struct cpu_pair cpus);

/* Whether a contender that is present gave no figures. A missed target is not a failure. */
bool match_failed(const struct match *match);

#endif
