#include "reader.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "stop.h"
#include "text.h"

/* Returns 0 only at the end, which lasts even if a terminal would give more. */
static size_t read_some(struct reader *reader, void *to, size_t most)
{
    while (!reader->ended) {
        if (!stop_or_readable(STDIN_FILENO, NO_DEADLINE)) {
            reader->ended = reader->failed = true;
            break;
        }

        ssize_t got = read(STDIN_FILENO, to, most);
        if (got > 0)
            return got;
        reader->ended = got == 0 || errno != EAGAIN;
        reader->failed = reader->ended && got < 0;
        if (reader->failed)
            say("cannot read standard input: %s", strerror(errno));
    }
    return 0;
}

bool reader_more(struct reader *reader, size_t most)
{
    size_t room = sizeof reader->ahead - reader->len;
    size_t got = read_some(reader, reader->ahead + reader->len, most < room ? most : room);

    reader->len += got;
    return got > 0;
}

bool reader_sees(struct reader *reader, const char *text)
{
    for (size_t at = 0; text[at]; at++) {
        if (at == reader->len && !reader_more(reader, READER_CAPACITY))
            return false;
        if (reader->ahead[at] != (unsigned char)text[at])
            return false;
    }
    return true;
}

size_t reader_take(struct reader *reader, void *to, size_t len)
{
    size_t taken = len < reader->len ? len : reader->len;

    memcpy(to, reader->ahead, taken);
    memmove(reader->ahead, reader->ahead + taken, reader->len -= taken);
    while (taken < len && !reader->ended)
        taken += read_some(reader, (char *)to + taken, len - taken);
    return taken;
}
