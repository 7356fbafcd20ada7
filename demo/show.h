/* What the parts of the demo share. */
#ifndef DEMO_SHOW_H
#define DEMO_SHOW_H

#include <stddef.h>
#include <stdint.h>

struct timing {
    double median, p99; /* nanoseconds */
};

/* Ends the process if a ferry call failed. */
void must(int err);

/* Starts a line of the report. */
void label(const char *name);

/* Sorts the samples, of which there is at least one. */
struct timing timing_of(int64_t *samples, size_t count);

void show_timing(const char *name, struct timing timing);

#endif
