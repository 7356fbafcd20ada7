/* Running out of things on purpose. */
#ifndef TESTS_SUPPORT_EXHAUST_H
#define TESTS_SUPPORT_EXHAUST_H

#include <stddef.h>

/* Lowers the limit and takes up descriptors until exactly `spare` more can be opened. */
void descriptors_exhaust(size_t spare);
void descriptors_restore(void);

/* Lets the address space grow by `spare` bytes at most. */
void address_space_exhaust(size_t spare);
void address_space_restore(void);

#endif
