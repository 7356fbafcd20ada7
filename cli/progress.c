#include "progress.h"

#include <stdio.h>
#include <unistd.h>

#include "units.h"

#define INTERVAL (SECOND / 5)
#define BAR "========================"

static struct {
    bool wanted, shown;
    uint64_t done, total;
    int64_t started, drawn;
} progress;

void progress_start(uint64_t total)
{
    progress.wanted = isatty(STDERR_FILENO);
    progress.total = total;
    progress.started = progress.drawn = ferry_now();
}

void progress_add(uint64_t bytes)
{
    progress.done += bytes;
    if (!progress.wanted || ferry_now() - progress.drawn < INTERVAL)
        return;
    progress.drawn = ferry_now();
    progress.shown = true;

    double done = progress.done, seconds = (double)(progress.drawn - progress.started) / SECOND;
    fputc('\r', stderr);
    if (progress.total) {
        double part = progress.done < progress.total ? done / progress.total : 1;
        int width = sizeof BAR - 1;

        fprintf(stderr, "[%-*.*s] %3.0f%%  ", width, (int)(part * width), BAR, 100 * part);
    }
    fprintf(stderr, "%s  %s/s\033[K", as_size(done).text, as_size(done / seconds).text);
    fflush(stderr);
}

void progress_end(void)
{
    if (progress.shown) {
        fputs("\r\033[K", stderr);
        fflush(stderr);
    }
    progress.wanted = progress.shown = false;
}
