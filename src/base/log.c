#include "base/log.h"

#include "base/error.h"
#include "base/process.h"
#include "base/util.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static const char *const level_names[] = {"off", "error", "warn", "info", "debug"};

/* Under LOCK_LOG. */
static ferry_log_fn *sink;
static void *sink_user;
static ferry_log_level sink_level;

static void to_stderr(ferry_log_level level, const char *line, void *user)
{
    (void)user;
    fprintf(stderr, "ferry: %s: %s\n", level_names[level], line);
}

static void follow_environment(void)
{
    const char *wanted = secure_getenv("FERRY_LOG");
    sink = to_stderr;
    sink_level = 0;
    for (size_t i = 0; wanted && i < COUNT(level_names); i++)
        if (strcmp(wanted, level_names[i]) == 0)
            sink_level = (ferry_log_level)i;
}

void ferry_log_to(ferry_log_fn *fn, ferry_log_level level, void *user)
{
    ferry__lock_global(LOCK_LOG);
    sink = fn;
    sink_level = level;
    sink_user = user;
    ferry__unlock_global(LOCK_LOG);
}

void ferry__make_printable(char *text)
{
    for (unsigned char *c = (unsigned char *)text; *c; c++) {
        if (*c == 0xc2 && c[1] >= 0x80 && c[1] <= 0x9f) /* C1 controls in UTF-8 */
            c[0] = c[1] = '?';
        else if (*c < ' ' || *c == 0x7f)
            *c = '?';
    }
}

void ferry__log(ferry_log_level level, const char *format, ...)
{
    ferry__lock_global(LOCK_LOG);
    if (!sink)
        follow_environment();
    if (level <= sink_level) {
        char line[ERROR_TEXT_MAX];
        va_list args;
        va_start(args, format);
        vsnprintf(line, sizeof line, format, args);
        va_end(args);
        ferry__make_printable(line);
        sink(level, line, sink_user);
    }
    ferry__unlock_global(LOCK_LOG);
}
