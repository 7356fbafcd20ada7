/* Finding the worker program and modules. Each `out` has room for PATH_MAX bytes. */
#ifndef FERRY_WORKER_PATHS_H
#define FERRY_WORKER_PATHS_H

#include <limits.h>

/* `chosen` is the user's option, or NULL. */
int ferry__find_worker_program(char *out, const char *chosen);

/* Searches `folders`, which may be NULL, then $FERRY_MODULE_PATH, then ferry's own modules. */
int ferry__find_module(char *out, const char *module, const char *folders);

#endif
