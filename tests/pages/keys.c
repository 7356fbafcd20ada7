/* Key files. */
#include "support/test.h"

#include <fcntl.h>

#define HALF "000102030405060708090a0b0c0d0e0f"
#define WHOLE HALF "101112131415161718191A1B1C1D1E1F"

static int load_bytes(ferry_key *key, const void *text, size_t len)
{
    int fd = assert_sys(open("key", O_WRONLY | O_CREAT | O_TRUNC, 0600));
    assert_int_equal(write(fd, text, len), len);
    close(fd);
    return ferry_key_load(key, "key");
}

static void assert_counts_up(const ferry_key *key, size_t len)
{
    assert_int_equal(key->len, len);
    for (size_t i = 0; i < len; i++)
        assert_int_equal(key->bytes[i], i);
}

TEST(a_key_file_works_as_editors_save_it)
{
    const char *texts[] = {WHOLE, WHOLE "\n", WHOLE "\r\n", "\n\t" WHOLE " \n\n",
                           "\xef\xbb\xbf" WHOLE "\r\n"};
    ferry_key key;
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        assert_ok(load_bytes(&key, texts[i], strlen(texts[i])));
        assert_counts_up(&key, 32);
    }
    assert_ok(load_bytes(&key, u"\ufeff" HALF "\r\n", 2 * 35));
    assert_counts_up(&key, 16);
}

TEST(a_wrong_key_file_is_explained_and_not_quoted)
{
    const char *cases[][2] = {
        {" \n", "it is empty"},
        {HALF "ab\n", "it has 34 digits"},
        {"0x" WHOLE, "character 2 is not a hex digit"},
        {HALF "\n" HALF "\n", "more than one line"},
        {"\x01\x02\x83 raw bytes", "binary data"},
    };
    ferry_key key;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_error(load_bytes(&key, cases[i][0], strlen(cases[i][0])), -EINVAL, cases[i][1]);
        assert_null(strstr(ferry_error(), "0102"));
    }
    assert_error(ferry_key_load(&key, "/dev/zero"), -EINVAL, "too long");
    assert_error(ferry_key_load(&key, "absent"), -ENOENT, "key file absent");
    assert_error(ferry_key_load(&key, "."), -EISDIR, "directory");
}

TEST(a_new_key_is_written_and_read_back)
{
    ferry_key key, other;
    assert_ok(ferry_key_new(&key));
    assert_ok(ferry_key_new(&other));
    assert_memory_not_equal(key.bytes, other.bytes, 32);
    int fd = assert_sys(open("key", O_WRONLY | O_CREAT, 0600));
    assert_ok(ferry_key_write(&key, fd));
    close(fd);
    assert_ok(ferry_key_load(&other, "key"));
    assert_memory_equal(&key, &other, sizeof key);
    ferry_key_wipe(&key);
    assert_memory_equal(&key, &(ferry_key){0}, sizeof key);
}
