#ifndef FERRY_BASE_LOG_H
#define FERRY_BASE_LOG_H

#include <ferry/base.h>

/* Any thread, under any lock. Control characters come out as '?'. */
__attribute__((format(printf, 2, 3))) void ferry__log(ferry_log_level level, const char *format,
                                                      ...);

/* Replaces control characters with '?', for text that another process chose. */
void ferry__make_printable(char *text);

#endif
