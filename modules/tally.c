#include "tally.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>

#define POLYNOMIAL 0x04c11db7u
#define STRIDE 16 /* bytes whose table look-ups can overlap */

/* crc_table[n][byte] is the CRC of that byte followed by n zero bytes. */
static uint32_t crc_table[STRIDE][256];

static uint32_t crc_byte(uint32_t crc, unsigned char byte)
{
    return crc << 8 ^ crc_table[0][crc >> 24 ^ byte];
}

void tally_init(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte << 24;

        for (int bit = 0; bit < 8; bit++)
            crc = crc << 1 ^ (crc >> 31 ? POLYNOMIAL : 0);
        crc_table[0][byte] = crc;
    }
    for (int zeros = 1; zeros < STRIDE; zeros++) {
        for (int byte = 0; byte < 256; byte++)
            crc_table[zeros][byte] = crc_byte(crc_table[zeros - 1][byte], 0);
    }
}

static uint32_t crc_stride(uint32_t crc, const unsigned char *data)
{
    uint32_t next = 0;

    for (int i = 0; i < STRIDE; i++, crc <<= 8)
        next ^= crc_table[STRIDE - 1 - i][crc >> 24 ^ data[i]];
    return next;
}

static uint32_t cksum(const unsigned char *data, size_t len)
{
    uint32_t crc = 0;
    size_t at = 0;

    for (; len - at >= STRIDE; at += STRIDE)
        crc = crc_stride(crc, data + at);
    for (; at < len; at++)
        crc = crc_byte(crc, data[at]);
    for (; len; len >>= 8) /* POSIX appends the length */
        crc = crc_byte(crc, len & 0xff);
    return ~crc;
}

/* Without branches, so that the compiler can count many bytes at once. */
static bool is_space(unsigned char byte)
{
    return (byte == ' ') | ((unsigned char)(byte - '\t') <= '\r' - '\t');
}

size_t tally(const unsigned char *data, size_t len, char *answer, size_t answer_cap)
{
    size_t lines = 0, words = len && !is_space(data[0]);

    for (size_t i = 0; i < len; i++)
        lines += data[i] == '\n';
    for (size_t i = 1; i < len; i++)
        words += is_space(data[i - 1]) > is_space(data[i]);
    return snprintf(answer, answer_cap, "%zu lines, %zu words, %zu bytes, cksum %" PRIu32 "\n",
                    lines, words, len, cksum(data, len));
}
