#include "units.h"

#include <stdio.h>

/* Three digits, in the first of the units that has room for them. Each is 1000 of the one before.
 */
static struct quantity scaled(double value, const char *const units[4])
{
    struct quantity quantity;
    int unit = 0;

    for (; value >= 999.5 && unit < 3; unit++)
        value /= 1000;
    snprintf(quantity.text, sizeof quantity.text, "%.3g%s", value, units[unit]);
    return quantity;
}

struct quantity as_time(double nanoseconds)
{
    return scaled(nanoseconds, (const char *[]){" ns", " us", " ms", " s"});
}

struct quantity as_size(double bytes)
{
    return scaled(bytes, (const char *[]){" B", " kB", " MB", " GB"});
}

struct quantity as_count(double count)
{
    return scaled(count, (const char *[]){"", " thousand", " million", " billion"});
}
