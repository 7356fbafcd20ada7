#include "sink.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "text.h"

void sink_open(struct sink *sink)
{
    struct stat st;

    signal(SIGPIPE, SIG_IGN);
    *sink = (struct sink){
        .is_terminal = isatty(STDOUT_FILENO),
        .is_file = fstat(STDOUT_FILENO, &st) == 0 && S_ISREG(st.st_mode),
    };
}

bool sink_await_room(struct sink *sink, int timeout_ms)
{
    struct pollfd out = {.fd = STDOUT_FILENO, .events = POLLOUT};

    if (poll(&out, 1, timeout_ms) > 0 && (out.revents & (POLLERR | POLLHUP)))
        sink->abandoned = true;
    return !sink->abandoned;
}

int sink_detach(struct sink *sink, struct pieces *pieces)
{
    size_t len = 0;

    for (int i = 0; i < pieces->count; i++)
        len += pieces->at[i].iov_len;
    if (len > sink->copy_capacity) {
        free(sink->copy);
        sink->copy_capacity = len;
        if (!(sink->copy = malloc(len)))
            return fail("out of memory");
    }

    unsigned char *end = sink->copy;
    for (int i = 0; i < pieces->count; i++)
        end = mempcpy(end, pieces->at[i].iov_base, pieces->at[i].iov_len);
    *pieces = (struct pieces){.at = {{sink->copy, len}}, .count = len > 0};
    return EXIT_SUCCESS;
}

static int show_text(const struct pieces *pieces)
{
    for (const struct iovec *piece = pieces->at; piece < pieces->at + pieces->count; piece++) {
        if (memchr(piece->iov_base, '\0', piece->iov_len))
            return fail("this stream is binary and standard output is a terminal; redirect it");
        text_put(stdout, piece->iov_base, piece->iov_len, "\n\t");
    }
    return fflush(stdout) == 0 ? EXIT_SUCCESS : cannot_write_stdout();
}

static int write_all(struct sink *sink, struct iovec *piece, int count)
{
    while (count > 0 && !sink->abandoned) {
        ssize_t wrote = writev(STDOUT_FILENO, piece, count);

        if (wrote >= 0) {
            for (; count > 0 && (size_t)wrote >= piece->iov_len; piece++, count--)
                wrote -= piece->iov_len;
            if (count > 0)
                *piece = (struct iovec){(char *)piece->iov_base + wrote, piece->iov_len - wrote};
        } else if (errno == EAGAIN) {
            sink_await_room(sink, -1);
        } else if (errno == EPIPE) {
            sink->abandoned = true;
        } else {
            return cannot_write_stdout();
        }
    }
    return EXIT_SUCCESS;
}

/* Ctrl-C waits for the end of the frame, so that a recording holds whole ones. */
static int write_to_file(struct sink *sink, struct pieces *pieces)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    int status = write_all(sink, pieces->at, pieces->count);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

int sink_write(struct sink *sink, struct pieces *pieces)
{
    if (sink->is_terminal)
        return show_text(pieces);
    return sink->is_file ? write_to_file(sink, pieces) : write_all(sink, pieces->at, pieces->count);
}

void sink_close(struct sink *sink)
{
    free(sink->copy);
}
