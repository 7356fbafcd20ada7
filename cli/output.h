/* Writing data where the user asked; "-" is standard output. A file appears whole or not at all.
 * Calls that return an exit status say what went wrong. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>

struct destination {
    enum {
        STANDARD_OUTPUT,
        SPECIAL_FILE, /* a device or a FIFO: written in place */
        REGULAR_FILE, /* replaced in one step */
    } kind;
    /* For a regular file. */
    char path[PATH_MAX]; /* with links followed */
    char folder[PATH_MAX];
    struct stat like; /* the mode and owner to give it */
};

/* Whether `path` is standard output under any name, such as /dev/stdout. */
bool output_is_stdout(const char *path);

/* Finds out before the work is done that its output has nowhere to go. Changes nothing. */
int output_check(const char *path);

/* For those who write by themselves: where `path` leads, and the exit status for an errno or 0. */
int output_locate(struct destination *to, const char *path);
int output_status(const char *path, int err);

int output_write(const char *path, const void *data, size_t len);

/* Writes the bytes exactly, except to a terminal, which gets them as harmless lines of text. */
void output_put(FILE *stream, const void *data, size_t len);

#endif
