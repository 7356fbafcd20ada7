#include "text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static bool is_printable(uint32_t code)
{
    bool control = code < 0x20 || (code >= 0x7f && code <= 0x9f);
    bool reorders = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    bool surrogate = code >= 0xd800 && code <= 0xdfff;

    return !control && !reorders && !surrogate && code <= 0x10ffff;
}

/* The length of the printable character that `text` starts with, or 0. This does not use the
 * locale, which in `ferry serve` belongs to the modules. */
static size_t printable_len(const unsigned char *text, size_t available)
{
    static const uint32_t least_code[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    size_t len = 0;

    while (text[0] & (0x80 >> len))
        len++;
    if (len == 0)
        return is_printable(text[0]) ? 1 : 0;
    if (len == 1 || len > 4 || len > available)
        return 0;

    uint32_t code = text[0] & (0x7f >> len);
    for (size_t i = 1; i < len; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    return code >= least_code[len] && is_printable(code) ? len : 0;
}

void text_put(FILE *stream, const void *text, size_t len, const char *keep)
{
    const unsigned char *bytes = text;

    for (size_t at = 0; at < len;) {
        size_t plain = printable_len(bytes + at, len - at);

        if (plain)
            fwrite(bytes + at, 1, plain, stream);
        else
            fprintf(stream, bytes[at] && strchr(keep, bytes[at]) ? "%c" : "\\x%02x", bytes[at]);
        at += plain ? plain : 1;
    }
}

void text_put_string(FILE *stream, const char *string)
{
    text_put(stream, string, strlen(string), "");
}

char *text_escaped(const void *text, size_t len, const char *keep)
{
    char *escaped = NULL;
    size_t escaped_len;
    FILE *stream = open_memstream(&escaped, &escaped_len);

    if (!stream)
        return NULL;
    text_put(stream, text, len, keep);
    if (fclose(stream) == 0)
        return escaped;
    free(escaped);
    return NULL;
}

void say(const char *format, ...)
{
    char message[8192];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);

    fflush(stdout); /* so that the two streams read in order when they go to one place */
    fputs("ferry: ", stderr);
    text_put_string(stderr, message);
    fputc('\n', stderr);
}

int cannot_write_stdout(void)
{
    return fail("cannot write standard output: %s", strerror(errno));
}
