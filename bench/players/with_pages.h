/* What the players of ferry's own pages share. */
#ifndef BENCH_WITH_PAGES_H
#define BENCH_WITH_PAGES_H

#include "pages_work.h"
#include "with_ferry.h"

/* `work` is laid out in `buf`. */
ferry_batch batch_of(const struct work *work, ferry_buf *buf);

#endif
