/* What this process holds and uses. */
#ifndef TESTS_SUPPORT_USAGE_H
#define TESTS_SUPPORT_USAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/resource.h>

size_t count_descriptors(void);
size_t count_threads(void);
/* Mappings of ferry's memfds. */
size_t count_mappings(void);
size_t resident_bytes(void);
/* Whether every thread but the caller is asleep. */
bool others_are_asleep(void);

typedef struct {
    size_t descriptors, mappings, threads;
} holdings;

holdings holdings_now(void);
/* Fails if the process holds more of anything than it did. */
void assert_no_leaks_since(holdings before);

/* Sets a soft limit, such as RLIMIT_NOFILE, and returns the one before. */
rlim_t set_limit(int resource, rlim_t value);
/* Raises the descriptor limit to `count`, or skips the case. */
void require_descriptors(rlim_t count);

#endif
