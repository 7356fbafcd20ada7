/* A wrong batch is refused, and nothing is written. */
#include "pages/rig.h"

#define assert_refused(change, code, phrase)                                                       \
    do {                                                                                           \
        ferry_batch batch = trial.batch;                                                           \
        ferry_event *event;                                                                        \
        change;                                                                                    \
        assert_error(ferry_pages_run(pages, &batch), code, phrase);                                \
        assert_error(ferry_pages_submit(pages, &batch, &event), code, phrase);                     \
    } while (0)

TEST(wrong_batches_are_refused)
{
    ferry_pages *pages = pages_with(NULL);
    ferry_buf *read_only = buf_adopting(pattern_memfd(4096, 1, 0), NULL), *fixed;
    const uint64_t far[] = {0, UINT64_MAX - 10, 0};
    struct trial trial;
    trial_packed(&trial,
                 (ferry_batch){.op = FERRY_PAGES_SEAL, .count = 3, .page_len = 64, .key_len = 16},
                 false);
    size_t size = ferry_buf_size(trial.buf);
    assert_ok(ferry_buf_wrap(&fixed, ferry_buf_data(read_only), 4096, READ_ONLY));

    assert_refused(batch.op = 0, -EINVAL, "needs an op");
    assert_refused(batch.key_len = 24, -EINVAL, "16 or 32 bytes, not 24");
    assert_refused(batch.page_len = FERRY_MAX_PAGE + 1, -EINVAL, "at most 65536");
    assert_refused(batch.last_short = 65, -EINVAL, "last_short");
    assert_refused((batch.op = FERRY_PAGES_XOR, batch.aad_len = 1), -EINVAL, "associated data");
    assert_refused(batch.keys.buf = NULL, -EINVAL, "`keys`: it needs a buffer");
    assert_refused(batch.out.stride = 63, -EINVAL, "`out`: its stride is 63");
    assert_refused((batch.in.stride = 64, batch.in.offsets = far), -EINVAL, "both");
    assert_refused(batch.out.offset = batch.in.offset + 16, -EINVAL, "overlap");
    assert_refused(batch.tags.offset = size - 47, -ERANGE, "`tags`");
    assert_refused(batch.in.offsets = far, -ERANGE, "`in`");
    assert_refused(batch.ivs.stride = SIZE_MAX / 2 + 1, -ERANGE, "`ivs`");
    assert_refused(batch.count = SIZE_MAX, -EINVAL, "at most");
    assert_refused(batch.out.buf = fixed, -EROFS, "read-only");
    assert_refused((batch.own_ivs = false, batch.ivs.buf = fixed), -EROFS, "`ivs`");
    assert_buf(trial.buf, size, 1);

    trial_free(&trial);
    ferry_buf_unref(fixed);
    ferry_buf_unref(read_only);
    ferry_pages_close(pages);
}

TEST(an_unknown_device_is_refused)
{
    ferry_pages *pages;
    assert_error(ferry_pages_open(&pages, &(ferry_pages_opts){.device = "abacus"}, 0), -ENODEV,
                 "no device \"abacus\"");
}

static void use_inherited(void *pages)
{
    assert_error(ferry_pages_run(pages, &(ferry_batch){0}), -EBADF, "fork");
    ferry_pages_close(pages);
}

TEST(an_inherited_engine_fails)
{
    ferry_pages *pages = pages_with(NULL);
    child_run(use_inherited, pages);
    ferry_pages_close(pages);
}
