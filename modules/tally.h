/* Counting lines, words and bytes, with the checksum that cksum(1) prints. */
#ifndef MODULES_TALLY_H
#define MODULES_TALLY_H

#include <stddef.h>

#define TALLY_MAX 128 /* room for any answer */

/* Call once, before the first tally. */
void tally_init(void);

/* Writes the answer as a line of text, as snprintf does, and returns its length. A word is a run of
 * bytes that are not ASCII white space. */
size_t tally(const unsigned char *data, size_t len, char *answer, size_t answer_cap);

#endif
