/* What is measured, against what, and the targets. */
#ifndef BENCH_CASES_H
#define BENCH_CASES_H

#include <stdbool.h>
#include <stddef.h>

enum {
    MAX_CONTENDERS = 5,
    MAX_VARIANTS = 16, /* of one contender */
    MAX_SETTINGS = 4,
};

/* Players report costs: nanoseconds for one operation, unless the unit is not one of time. */
enum unit {
    NANOSECONDS,
    MILLISECONDS,
    MILLIONS_A_SECOND,
    GIGABYTES_A_SECOND,
    KIBIBYTES, /* the cost is in bytes */
    PERCENT,
    COUNT,
};

/* What ferry should achieve against the contender that has this target. */
struct target {
    enum {
        NO_TARGET,
        AT_MOST,      /* ferry's own cost, for ferry's own entry */
        AT_MOST_PLUS, /* ferry's cost less the contender's */
        SPEEDUP,      /* the contender's cost over ferry's, at least */
    } kind;
    double value;
};

/* One way to set a contender up. All are run, and the best is reported. */
struct variant {
    const char *mode;                   /* the player's; NULL ends a list */
    const char *settings[MAX_SETTINGS]; /* for its environment */
};

struct contender {
    const char *name;
    const char *player; /* the program; NULL for a peer that has none */
    const char *play;
    struct target target;
    const struct variant *variants; /* default: one, with no mode */
    size_t size;                    /* default: the case's */
};

struct bench_case {
    const char *name;
    const char *title;
    enum unit unit;
    size_t size;
    struct contender contenders[MAX_CONTENDERS]; /* ferry first */
    bool one_core;
    bool one_round;
    size_t max_rounds; /* for a case whose rounds are long */
    size_t min_cores;
};

/* Ends with an entry that has no name. */
extern const struct bench_case cases[];

#endif
