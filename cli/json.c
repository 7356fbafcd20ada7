#include "json.h"

#include "text.h"

json_t *json_from_text(const void *text, size_t len)
{
    json_t *string = json_stringn(text, len);
    if (string)
        return string;

    char *escaped = text_escaped(text, len, "\n\t");
    string = json_string(escaped);
    free(escaped);
    return string;
}

json_t *json_from_bytes(const void *bytes, size_t len)
{
    char *hex = malloc(2 * len + 1);
    if (!hex)
        return NULL;
    for (size_t i = 0; i < len; i++)
        snprintf(hex + 2 * i, 3, "%02x", ((const unsigned char *)bytes)[i]);

    json_t *string = json_stringn(hex, 2 * len);
    free(hex);
    return string;
}

void json_append(json_t **array, json_t *value)
{
    if (json_array_append_new(*array, value) < 0) {
        json_decref(*array);
        *array = NULL;
    }
}

static int print(FILE *stream, json_t *value, size_t flags)
{
    if (!value)
        return fail("out of memory");
    /* ASCII, since JSON leaves controls above U+007F bare. main notices a failed write. */
    json_dumpf(value, stream, flags | JSON_REAL_PRECISION(9) | JSON_ENSURE_ASCII);
    fputc('\n', stream);
    json_decref(value);
    return EXIT_SUCCESS;
}

int json_print(FILE *stream, json_t *value)
{
    return print(stream, value, JSON_INDENT(2));
}

int json_print_line(FILE *stream, json_t *value)
{
    return print(stream, value, JSON_COMPACT);
}
