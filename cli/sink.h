/* Standard output, for frames. Calls that return an exit status say what went wrong. */
#ifndef CLI_SINK_H
#define CLI_SINK_H

#include "render.h"

struct sink {
    bool is_terminal, is_file;
    bool abandoned; /* its reader has left, which is no failure */
    unsigned char *copy;
    size_t copy_capacity;
};

void sink_open(struct sink *sink);

/* Waits up to `timeout_ms` (-1: for ever) for room to write. False if the reader has left. */
bool sink_await_room(struct sink *sink, int timeout_ms);

/* Makes the pieces a copy, which lasts until the next, so that their frame can be released. */
int sink_detach(struct sink *sink, struct pieces *pieces);

/* Uses up the pieces. A terminal gets text only, and made harmless. */
int sink_write(struct sink *sink, struct pieces *pieces);

void sink_close(struct sink *sink);

#endif
