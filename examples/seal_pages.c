/* Seals four pages in place, each with its own key, damages one, and opens them. */
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <ferry/ferry.h>

#define COUNT 4

static struct memory {
    unsigned char keys[COUNT][32], ivs[COUNT][FERRY_IV_LEN], failed[COUNT];
    char pages[COUNT][4096 + FERRY_TAG_LEN];
} memory = {.pages = {"page 0", "page 1", "page 2", "page 3"}};

int main(void)
{
    ferry_pages *pages;
    ferry_buf *buf;

    if (getentropy(memory.keys, sizeof memory.keys) < 0)
        err(1, "getentropy");
    if (ferry_pages_open(&pages, NULL, 0) < 0 ||
        ferry_buf_wrap(&buf, &memory, sizeof memory, NULL) < 0)
        errx(1, "%s", ferry_error());

    ferry_batch batch = {
        .op = FERRY_PAGES_SEAL,
        .count = COUNT,
        .page_len = 4096,
        .key_len = 32,
        .in = {.buf = buf, .offset = offsetof(struct memory, pages)},
        .keys = {.buf = buf, .offset = offsetof(struct memory, keys)},
        .ivs = {.buf = buf, .offset = offsetof(struct memory, ivs)},
        .failed = {.buf = buf, .offset = offsetof(struct memory, failed)},
    };
    if (ferry_pages_run(pages, &batch) < 0)
        errx(1, "%s", ferry_error());

    memory.pages[2][100] ^= 1;
    batch.op = FERRY_PAGES_OPEN;
    int result = ferry_pages_run(pages, &batch);
    if (result < 0 && result != -EBADMSG)
        errx(1, "%s", ferry_error());
    for (int i = 0; i < COUNT; i++)
        puts(memory.failed[i] ? "damaged" : memory.pages[i]);

    ferry_buf_unref(buf);
    ferry_pages_close(pages);
    explicit_bzero(&memory, sizeof memory);
    return 0;
}
