/* Quantities as people read them. Each is returned by value, to be used as `as_time(ns).text`. */
#ifndef CLI_UNITS_H
#define CLI_UNITS_H

#include <ferry/layout.h>

#define SECOND INT64_C(1000000000)

struct quantity {
    char text[96];
};

struct quantity as_time(double nanoseconds);
struct quantity as_size(double bytes);
struct quantity as_count(double count);
struct quantity as_rate(double per_second);

/* Such as "1920x1080 i420 10-bit", "float32[3,224,224]" or "bytes". The layout may be invalid. */
struct quantity as_layout(const ferry_layout *layout);

/* Adds to the text as much as there is room for. */
void quantity_add(struct quantity *quantity, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

static inline unsigned bits_of(const ferry_image *image)
{
    return image->bits ? image->bits : 8;
}

#endif
