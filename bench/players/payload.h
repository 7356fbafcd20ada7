/* Messages that show whether they arrived whole and in order. The first and last words hold the
 * sequence number, and every cache line between them starts with its own offset. Lengths are
 * multiples of 8. Inline, since a small message costs only nanoseconds. */
#ifndef BENCH_PAYLOAD_H
#define BENCH_PAYLOAD_H

#include "player.h"

#include <string.h>
#include <sys/mman.h>

enum {
    WORD = sizeof(uint64_t),
    LINE = 64,
};

static inline uint64_t word_at(const void *payload, size_t offset)
{
    uint64_t word;

    memcpy(&word, (const char *)payload + offset, WORD);
    return word;
}

static inline void *payload_fill(void *payload, size_t len)
{
    for (uint64_t offset = 0; offset < len; offset += LINE)
        memcpy((char *)payload + offset, &offset, WORD);
    return payload;
}

/* Private, page-aligned and filled. It lasts as long as the process. */
static inline void *payload_new(size_t len)
{
    void *payload = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (payload == MAP_FAILED)
        err(1, "mmap");
    return payload_fill(payload, len);
}

static inline void *payload_stamp(void *payload, size_t len, uint64_t seq)
{
    memcpy(payload, &seq, WORD);
    memcpy((char *)payload + len - WORD, &seq, WORD);
    return payload;
}

/* Reads every cache line. */
static inline void payload_check(const void *payload, size_t len, uint64_t seq)
{
    uint64_t wrong_bits = 0;

    expect(word_at(payload, 0), seq, "a message's first word");
    for (size_t offset = LINE; offset < len - WORD; offset += LINE)
        wrong_bits |= word_at(payload, offset) ^ offset;
    expect(wrong_bits, 0, "the damage to a message's body");
    expect(word_at(payload, len - WORD), seq, "a message's last word");
}

#endif
