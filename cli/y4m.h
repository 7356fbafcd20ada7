/* The YUV4MPEG2 format: a header line, then for each frame a FRAME line and its planes without
 * gaps. Nothing here reads, writes or allocates, and the parsers take any bytes. */
#ifndef CLI_Y4M_H
#define CLI_Y4M_H

#include <ferry/stream.h>

#define Y4M_MAGIC "YUV4MPEG2 "
#define Y4M_FRAME "FRAME"
#define Y4M_MAX_LINE FERRY_MAX_NOTE /* with its newline, so that a header fits in a note */

/* Frames a second, as a fraction. */
struct rate {
    uint32_t frames, seconds;
};

struct y4m_picture {
    ferry_layout layout;
    size_t size;
};

/* Each parses the line that `bytes` start with, and returns its length with the newline; or 0 if it
 * takes more bytes to tell; or -1, with a static reason in `*why`. A frame's parameters are
 * whatever lies between Y4M_FRAME and the newline. */
int y4m_parse_header(const void *bytes, size_t len, struct y4m_picture *picture, const char **why);
int y4m_parse_frame(const void *bytes, size_t len, const char **why);

/* Whether the bytes can stand as a frame's parameters. */
bool y4m_are_parameters(const void *bytes, size_t len);

/* The picture that holds an image's samples in Y4M: planar, and with more bits if Y4M has no name
 * for the image's. False if there is none, as for RGB. */
bool y4m_picture_for(const ferry_image *image, struct y4m_picture *picture);

/* Makes the header line, with its newline, for a picture from the calls above. */
void y4m_format_header(char line[Y4M_MAX_LINE], const struct y4m_picture *picture,
                       struct rate rate);

/* At an odd width and over 8 bits, FFmpeg 5.1 leaves the last byte off each halved chroma row. This
 * is the size of a picture so clipped, which is its full size if the fault does not apply. */
size_t y4m_clipped_size(const struct y4m_picture *picture);

/* Spreads a clipped picture to its full size, in place, and estimates the missing bytes. */
void y4m_unclip(const struct y4m_picture *picture, unsigned char *data);

/* What the user data of a frame says if it came clipped. */
#define Y4M_CLIPPED "y4m: clipped chroma"

#endif
