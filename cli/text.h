/* Showing text that came from outside: names, paths, results. */
#ifndef CLI_TEXT_H
#define CLI_TEXT_H

#include <stdio.h>
#include <stdlib.h>

/* Writes printable UTF-8 as it is, and as \xNN each byte that is not UTF-8 or that a terminal would
 * act on, except for those in `keep`. */
void text_put(FILE *stream, const void *text, size_t len, const char *keep);

/* Writes a string so that it stays on one line. */
void text_put_string(FILE *stream, const char *string);

/* What text_put would write, for the caller to free; NULL if memory runs out. */
char *text_escaped(const void *text, size_t len, const char *keep);

/* Prints "ferry: " and a message as one line of standard error. */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Says why, and gives the exit status of a failure. */
#define fail(...) (say(__VA_ARGS__), EXIT_FAILURE)

/* The same for errno after a write to standard output. */
int cannot_write_stdout(void);

#endif
