/* Standard input, with just enough buffering to look ahead. A read that fails, which is said, or a
 * requested stop ends the input and sets `failed`. */
#ifndef CLI_READER_H
#define CLI_READER_H

#include <stdbool.h>
#include <stddef.h>

#define READER_CAPACITY (128 * 1024)

struct reader {
    unsigned char ahead[READER_CAPACITY]; /* read and not yet taken */
    size_t len;
    bool ended, failed;
};

/* Waits for input and adds what there is to `ahead`, up to `most` bytes. False at the end. */
bool reader_more(struct reader *reader, size_t most);

/* Whether `text` comes next. This waits for more only while all that has come agrees with it. */
bool reader_sees(struct reader *reader, const char *text);

/* Takes `len` bytes, or fewer at the end. What is not in `ahead` is read straight into `to`. */
size_t reader_take(struct reader *reader, void *to, size_t len);

#endif
