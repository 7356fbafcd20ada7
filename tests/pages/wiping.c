/* No key stays on the stack. */
#include "pages/rig.h"

#include <sys/mman.h>

#define STACK MIB

struct work {
    ferry_pages *pages;
    struct trial trial;
    int result;
};

static void *run(void *arg)
{
    struct work *work = arg;
    work->result = ferry_pages_run(work->pages, &work->trial.batch);
    return NULL;
}

TEST_EACH_DEVICE(keys_are_wiped_from_the_stack)
{
    enum {
        COUNT = 5,
        KEY_LEN = 32
    };
    char *stack = mmap(NULL, STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_attr_t attr;
    pthread_attr_init(&attr);
    pthread_attr_setstack(&attr, stack, STACK);

    for (int op = FERRY_PAGES_KEYSTREAM; op <= FERRY_PAGES_OPEN; op++) {
        struct work work = {.pages = pages};
        pthread_t thread;
        trial_packed(&work.trial,
                     (ferry_batch){.op = op, .count = COUNT, .page_len = 4000, .key_len = KEY_LEN},
                     false);
        assert_int_equal(pthread_create(&thread, &attr, run, &work), 0);
        pthread_join(thread, NULL);
        for (size_t at = 0; at < COUNT * KEY_LEN; at += 16)
            assert_null(
                memmem(stack, STACK, work.trial.expected + work.trial.batch.keys.offset + at, 16));
        trial_check(&work.trial, work.result);
    }
    pthread_attr_destroy(&attr);
    munmap(stack, STACK);
}
