#include "json.h"

#include "text.h"

json_t *json_from_text(const void *text, size_t len)
{
    json_t *string = json_stringn(text, len);
    if (string)
        return string;

    char *escaped = NULL;
    size_t escaped_len;
    FILE *stream = open_memstream(&escaped, &escaped_len);
    if (!stream)
        return NULL;
    text_put(stream, text, len, "\n\t");
    if (fclose(stream) == 0)
        string = json_stringn(escaped, escaped_len);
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

int json_print(FILE *stream, json_t *value)
{
    if (!value)
        return fail("out of memory");
    /* ASCII, since JSON leaves controls above U+007F bare. main notices a failed write. */
    json_dumpf(value, stream, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    fputc('\n', stream);
    json_decref(value);
    return EXIT_SUCCESS;
}
