#include "units.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void quantity_add(struct quantity *quantity, const char *format, ...)
{
    size_t len = strlen(quantity->text);
    va_list args;

    va_start(args, format);
    vsnprintf(quantity->text + len, sizeof quantity->text - len, format, args);
    va_end(args);
}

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

struct quantity as_rate(double per_second)
{
    return scaled(per_second, (const char *[]){"/s", "k/s", "M/s", "G/s"});
}

static const char *or_unknown(const char *name)
{
    return name ? name : "unknown";
}

struct quantity as_layout(const ferry_layout *layout)
{
    const ferry_image *image = &layout->image;
    const ferry_tensor *tensor = &layout->tensor;
    struct quantity text = {""};

    if (layout->kind == FERRY_IMAGE) {
        quantity_add(&text, "%" PRIu32 "x%" PRIu32 " %s", image->width, image->height,
                     or_unknown(ferry_format_name(image->format)));
        if (bits_of(image) != 8)
            quantity_add(&text, " %u-bit", bits_of(image));
    } else if (layout->kind == FERRY_TENSOR) {
        quantity_add(&text, "%s[", or_unknown(ferry_type_name(tensor->type)));
        for (size_t i = 0; i < tensor->ndim && i < FERRY_MAX_DIMS; i++)
            quantity_add(&text, "%s%" PRIu64, i ? "," : "", tensor->shape[i]);
        quantity_add(&text, "]");
    } else {
        quantity_add(&text, "bytes");
    }
    return text;
}
