/* Ending in good order on Ctrl-C, SIGTERM or a hang-up, and waits that such a signal ends. */
#ifndef CLI_STOP_H
#define CLI_STOP_H

#include <stdbool.h>
#include <stdint.h>

#define NO_DEADLINE INT64_MAX

/* From now on, those signals only request a stop. Returns an exit status. */
int stop_catch_signals(void);

/* Has `wake` called, perhaps in a signal handler, if a stop is or has been requested. NULL ends
 * that. */
void stop_wakes(void (*wake)(void));

bool stop_requested(void);

/* Waits for `fd` (-1 for none) to be readable. False if the deadline or a stop came first. */
bool stop_or_readable(int fd, int64_t deadline);

/* If a signal requested a stop, ends the process by that signal, as its parent expects. */
void stop_as_signalled(void);

#endif
