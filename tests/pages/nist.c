/* NIST's GCM answers, from the folder that $FERRY_TEST_VECTORS names. */
#include "pages/rig.h"

#include <openssl/crypto.h>

enum field {
    KEY,
    IV,
    PT,
    AAD,
    CT,
    TAG,
    FIELDS
};
#define ROOM ((size_t)128) /* for each */

static const char *const names[FIELDS] = {"Key", "IV", "PT", "AAD", "CT", "Tag"};

struct record {
    unsigned char fields[FIELDS][ROOM];
    size_t lens[FIELDS];
    unsigned seen;
    bool fails;
};

static void check_record(ferry_pages *pages, struct record *record)
{
    unsigned char out[ROOM + FERRY_TAG_LEN];
    size_t len = record->lens[CT];
    ferry_buf *given, *result;
    assert_ok(ferry_buf_wrap(&given, record->fields, sizeof record->fields, READ_ONLY));
    assert_ok(ferry_buf_wrap(&result, out, sizeof out, NULL));
    ferry_batch batch = {.op = FERRY_PAGES_OPEN,
                         .count = 1,
                         .page_len = len,
                         .key_len = record->lens[KEY],
                         .aad_len = record->lens[AAD],
                         .own_ivs = true,
                         .in = {.buf = given, .offset = CT * ROOM},
                         .out = {.buf = result},
                         .keys = {.buf = given, .offset = KEY * ROOM},
                         .ivs = {.buf = given, .offset = IV * ROOM},
                         .aad = {.buf = given, .offset = AAD * ROOM},
                         .tags = {.buf = given, .offset = TAG * ROOM}};
    assert_error(ferry_pages_run(pages, &batch), record->fails ? -EBADMSG : 0, "");
    assert_memory_equal(out, record->fields[PT], len); /* zeros, if it fails */

    if (!record->fails) {
        batch.op = FERRY_PAGES_SEAL;
        batch.in.offset = PT * ROOM;
        batch.tags.buf = NULL;
        assert_ok(ferry_pages_run(pages, &batch));
        assert_memory_equal(out, record->fields[CT], len);
        assert_memory_equal(out + len, record->fields[TAG], FERRY_TAG_LEN);
    }
    ferry_buf_unref(given);
    ferry_buf_unref(result);
}

static void read_line(struct record *record, const char *line)
{
    char name[8] = "", hex[2 * ROOM + 1] = "";
    sscanf(line, "%7s = %256s", name, hex);
    if (!strcmp(name, "FAIL")) {
        record->fails = true;
        record->seen++;
    }
    for (int i = 0; i < FIELDS; i++) {
        if (!strcmp(name, names[i])) {
            assert_true(OPENSSL_hexstr2buf_ex(record->fields[i], ROOM, &record->lens[i], hex, 0));
            record->seen++;
        }
    }
}

static void check_file(ferry_pages *pages, const char *folder, const char *name)
{
    char path[4096], line[512];
    snprintf(path, sizeof path, "%s/gcm%s.rsp", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        fail_because("cannot read %s", path);

    struct record record = {0};
    unsigned checked = 0;
    while (fgets(line, sizeof line, file)) {
        read_line(&record, line);
        if (record.seen < FIELDS)
            continue;
        if (record.lens[IV] == FERRY_IV_LEN && record.lens[TAG] == FERRY_TAG_LEN) {
            check_record(pages, &record);
            checked++;
        }
        record = (struct record){0};
    }
    assert_int_equal(checked, 375);
    fclose(file);
}

TEST_EACH_DEVICE(nists_answers)
{
    const char *folder = getenv("FERRY_TEST_VECTORS");
    const char *files[] = {"EncryptExtIV128", "EncryptExtIV256", "Decrypt128", "Decrypt256"};
    if (!folder)
        skip_because("FERRY_TEST_VECTORS does not name a folder of NIST's GCM vectors");
    for (size_t i = 0; i < COUNT_OF(files); i++)
        check_file(pages, folder, files[i]);
}
