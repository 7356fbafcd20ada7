/* What every part of ferry shares: errors, time and the log.
 *
 * Calls return 0 or a negative errno, and leave their out-parameters alone when they fail.
 * Time-outs are nanoseconds: 0 polls, FERRY_FOREVER waits. Signals do not end a wait.
 * Zero in an options struct means the default, and NULL options are all defaults.
 * Calls that close, release or unreference accept NULL.
 * In a forked child, inherited objects other than buffers fail with -EBADF, and closing them
 * touches nothing that the parent uses. */
#ifndef FERRY_BASE_H
#define FERRY_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FERRY_VERSION "0.1.0"
#define FERRY_FOREVER (-1)

/* Access modes. */
#define FERRY_READ 1u
#define FERRY_WRITE 2u

#ifdef __cplusplus
#define FERRY_API extern "C" __attribute__((visibility("default")))
#else
#define FERRY_API extern __attribute__((visibility("default")))
#endif

/* The version of the library in use, such as "0.1.0". Any thread. */
FERRY_API const char *ferry_version(void);

/* This thread's last failure as a sentence, with the cause and, where there is one, the cure.
 * The text is ferry's, and is valid until this thread's next call into ferry. */
FERRY_API const char *ferry_error(void);

/* CLOCK_MONOTONIC in nanoseconds: the clock of every time that ferry reports. Any thread. */
FERRY_API int64_t ferry_now(void);

typedef enum {
    FERRY_LOG_ERROR = 1,
    FERRY_LOG_WARN,
    FERRY_LOG_INFO,
    FERRY_LOG_DEBUG,
} ferry_log_level;

/* Gets one line, without a newline, from any thread but one at a time. It must not call ferry. */
typedef void ferry_log_fn(ferry_log_level level, const char *line, void *user);

/* Sends the log, up to `level`, to `fn`. NULL restores the default: standard error if $FERRY_LOG is
 * error, warn, info or debug, and silence otherwise. Any thread; once it returns, the previous
 * callback is not called again. */
FERRY_API void ferry_log_to(ferry_log_fn *fn, ferry_log_level level, void *user);

#endif
