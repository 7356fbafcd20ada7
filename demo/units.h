/* Quantities as people read them. Each is returned by value, to be used as `as_time(ns).text`. */
#ifndef DEMO_UNITS_H
#define DEMO_UNITS_H

struct quantity {
    char text[32];
};

struct quantity as_time(double nanoseconds);
struct quantity as_size(double bytes);
struct quantity as_count(double count);

#endif
