/* Cutting standard input into frames. Calls say what went wrong, and return an exit status. */
#ifndef CLI_SOURCE_H
#define CLI_SOURCE_H

#include "reader.h"
#include "y4m.h"

/* The note of raw video that has a rate: this, then a fraction such as 30000/1001. */
#define RATE_NOTE "rate="

struct source {
    enum {
        SOURCE_UNKNOWN,
        SOURCE_BYTES,
        SOURCE_RAW,
        SOURCE_Y4M
    } kind;
    struct y4m_picture picture; /* of raw video too */
    char note[FERRY_MAX_NOTE];
    uint64_t frames; /* filled so far */
    /* For Y4M. */
    bool clipped;
    char line[Y4M_MAX_LINE]; /* the FRAME line of the next frame */
    size_t parameters_len;
    struct reader input;
};

/* Finds out whether input of an unknown kind is Y4M, and if so takes its header as the note. */
int source_start(struct source *source);

/* Waits for the next frame to begin and gives its size, which is 0 at the end. */
int source_await(struct source *source, size_t *size);

/* Reads that frame into a loaned one, and describes it. */
int source_fill(struct source *source, ferry_frame *frame);

#endif
