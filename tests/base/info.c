/* What the library says about itself. */
#include "support/test.h"

static const char *const sections[] = {"version", "transport", "device", "capability", "limit"};

typedef struct {
    pthread_t caller;
    size_t section; /* of the previous fact */
    size_t facts_in[COUNT_OF(sections)];
} survey;

static void check_fact(const ferry_fact *fact, void *user)
{
    survey *seen = user;
    size_t section = 0;

    while (section < COUNT_OF(sections) && strcmp(fact->section, sections[section]) != 0)
        section++;
    if (section == COUNT_OF(sections))
        fail_because("unknown section %s", fact->section);
    assert_true(section == seen->section || seen->facts_in[section] == 0);
    seen->section = section;
    seen->facts_in[section]++;

    assert_true(pthread_equal(pthread_self(), seen->caller));
    assert_true(*fact->name && *fact->detail);
    assert_true(fact->value == 0 || strcmp(fact->section, "limit") == 0);
}

TEST(facts_come_section_by_section_and_explain_themselves)
{
    survey seen = {.caller = pthread_self()};

    ferry_info(check_fact, &seen);
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        assert_true(seen.facts_in[i] > 0);
}

typedef struct {
    bool version, shm, host, max_message, max_bufs;
} essentials;

static void find_essentials(const ferry_fact *fact, void *user)
{
    essentials *found = user;

    found->version |= strcmp(fact->section, "version") == 0 && strstr(fact->detail, FERRY_VERSION);
    found->shm |= strcmp(fact->name, "shm") == 0 && fact->available;
    found->host |= strcmp(fact->name, "host") == 0 && fact->available;
    found->max_message |= fact->value == FERRY_MAX_MESSAGE;
    found->max_bufs |= fact->value == FERRY_MAX_BUFS;
}

TEST(facts_agree_with_the_headers)
{
    essentials found = {0};

    ferry_info(find_essentials, &found);
    assert_true(found.version);
    assert_true(found.shm);
    assert_true(found.host);
    assert_true(found.max_message);
    assert_true(found.max_bufs);
}
