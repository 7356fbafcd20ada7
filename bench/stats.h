#ifndef BENCH_STATS_H
#define BENCH_STATS_H

#include <stddef.h>

/* The value that `share` of the others do not exceed, or NaN if there are none. Sorts `values`. */
double quantile(double *values, size_t count, double share);

#endif
