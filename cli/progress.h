/* A progress bar on standard error, if that is a terminal and the work takes a while. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

/* `total` is in bytes, or 0 if it is not known. */
void progress_start(uint64_t total);
void progress_add(uint64_t bytes);

/* Takes the bar away, as before a message. */
void progress_end(void);

#endif
