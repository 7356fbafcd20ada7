/* Reading a file or a stream into shared memory. */
#ifndef CLI_INPUT_H
#define CLI_INPUT_H

#include <ferry/buf.h>

/* Makes a buffer of all that `path` holds; "-" is standard input. It is a copy, so a function that
 * writes to it cannot change the file. Says what went wrong, and returns an exit status. */
int input_read(ferry_buf **out, const char *path);

#endif
