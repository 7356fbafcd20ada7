/* ferry's engine on one thread. */
#include "with_pages.h"

static ferry_pages *pages;
static ferry_buf *buf;

void *start(void)
{
    must(ferry_pages_open(&pages, &(ferry_pages_opts){.threads = 1}, 0));
    must(ferry_buf_new(&buf, work_size(), NULL));
    return ferry_buf_data(buf);
}

void compute(const struct work *work)
{
    ferry_batch batch = batch_of(work, buf);

    must(ferry_pages_run(pages, &batch));
}
