/* Writing data where the user asked; "-" is standard output. A file appears whole or not at all.
 * Calls that return an exit status say what went wrong. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include <stdbool.h>
#include <stdio.h>

/* Whether `path` is standard output under any name, such as /dev/stdout. */
bool output_is_stdout(const char *path);

/* Finds out before the work is done that its output has nowhere to go. Changes nothing. */
int output_check(const char *path);

int output_write(const char *path, const void *data, size_t len);

/* Writes the bytes exactly, except to a terminal, which gets them as harmless lines of text. */
void output_put(FILE *stream, const void *data, size_t len);

#endif
