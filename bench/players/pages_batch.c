/* One batch of pages on one core, over and over. */
#include "pages_work.h"

#define ROUND_NS 4000000

static struct work work;

static void open_batch(void)
{
    work = work_in(start());
    compute(&work);
    work_check(&work);
}

static double repeat_for(int64_t ns)
{
    int64_t begun = now_ns(), elapsed;
    unsigned batches = 0;

    do {
        compute(&work);
        batches++;
    } while ((elapsed = now_ns() - begun) < ns);
    return (double)elapsed / batches;
}

static double sample(void)
{
    repeat_for(ROUND_NS / 4);
    return repeat_for(ROUND_NS);
}

const struct play plays[] = {{"batch", open_batch, .sample = sample}, {0}};
