/* Turning a stream's frames into the bytes of a file: one Y4M, or else the frames as they are.
 * Calls say what went wrong, and return an exit status. */
#ifndef CLI_RENDER_H
#define CLI_RENDER_H

#include <sys/uio.h>

#include "y4m.h"

/* Bytes to write. They lie in the frame where they can, and else in the renderer until its next
 * call. */
struct pieces {
    struct iovec at[4 + FERRY_MAX_PLANES]; /* the header, and a FRAME line in three parts */
    int count;
};

struct renderer {
    bool want_y4m;    /* even if the publisher's input was not */
    struct rate rate; /* for a header that has to be made; zero: the publisher's, or a default */
    /* The rest starts as zero. */
    bool started, is_y4m;
    bool keeps_clipping; /* to give the publisher's input back exactly */
    struct y4m_picture picture;
    char header[Y4M_MAX_LINE + 1];
    unsigned char *repacked; /* room for one picture */
    unsigned char *bytes;    /* the present frame's, on the host */
    ferry_buf *download;     /* room for a frame from a GPU */
};

/* `note` is that of the frame's publisher. */
int render_frame(struct renderer *renderer, const char *note, ferry_frame *frame,
                 struct pieces *out);

/* What is left to write when the stream ends: the header of a Y4M without frames. */
int render_end(struct renderer *renderer, const char *note, struct pieces *out);

void renderer_free(struct renderer *renderer);

#endif
