/* Counts heap allocations, in programs that link ferry_test_allocations. */
#ifndef TESTS_SUPPORT_ALLOCATIONS_H
#define TESTS_SUPPORT_ALLOCATIONS_H

#include <stddef.h>

/* Skips the case under sanitizers, where nothing is counted. */
void require_plain_build(void);
/* By every thread of this process so far. */
size_t count_allocations(void);

#endif
