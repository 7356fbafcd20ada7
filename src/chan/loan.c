/* A recycled buffer is lent: the sender holds a reference until the receiver gives it back by
 * setting a bit in the lane. That works from any thread, never waits, and is collected in batches.
 */
#include "chan/chan.h"

#include <sys/mman.h>

#define TABLE_SIZE (MOST_LOANS * sizeof(ferry_buf *))
#define FIRST_SPAN 64

#define SOONEST_FOLLOW_UP MILLISECOND
#define LATEST_FOLLOW_UP (64 * MILLISECOND)

static void end_loan(struct loans *loans, uint32_t loan, bool spoiled)
{
    /* Pairs with the release in ferry__loan_begin. */
    ferry_buf *buf = atomic_exchange_explicit(&loans->bufs[loan], NULL, memory_order_acq_rel);
    if (!buf)
        return;
    if (spoiled)
        store_relaxed(&buf->root->spoiled, true);
    if (buf->flags & BUF_BORROWED)
        loans->relayed--;
    ferry_buf_unref(buf);
}

void ferry__loan_end(ferry_chan *chan, uint16_t loan)
{
    if (loan < load_relaxed(&chan->tx.loans.span))
        end_loan(&chan->tx.loans, loan, false);
}

bool ferry__loans_collect(ferry_chan *chan)
{
    struct loans *loans = &chan->tx.loans;
    struct lane *lane = chan->tx.lane;
    uint32_t words = load_acquire(&loans->span) / 64; /* pairs with ferry__loans_enlist */
    bool any = false;
    for (uint32_t word = 0; word < words; word++) {
        if (!load_relaxed(&lane->returned[word]))
            continue;
        /* Pairs with ferry__loan_return: the borrower has finished with the bytes. */
        uint64_t returned = atomic_exchange(&lane->returned[word], 0);
        uint64_t spoiled = load_relaxed(&lane->spoiled[word]) & returned;
        if (spoiled)
            atomic_fetch_and(&lane->spoiled[word], ~spoiled);
        any = true;
        for (; returned; returned &= returned - 1) {
            unsigned bit = __builtin_ctzll(returned);
            end_loan(loans, word * 64 + bit, spoiled >> bit & 1);
        }
    }
    return any;
}

void ferry__loan_return(ferry_chan *chan, uint16_t loan, bool spoiled)
{
    struct lane *lane = chan->rx.lane;
    uint64_t bit = (uint64_t)1 << loan % 64;
    if (spoiled)
        atomic_fetch_or(&lane->spoiled[loan / 64], bit);
    atomic_fetch_or(&lane->returned[loan / 64], bit);
    /* That was a full fence, so a plain look at the bell will do. */
    if (atomic_load(&lane->room_bell.word) & (BELL_SLEEPER | BELL_ARMED))
        ferry__chan_ring(chan, &lane->room_bell);
}

/* The peer, or whoever it passed them to, may go on reading these for ever. */
void ferry__loans_write_off(ferry_chan *chan)
{
    struct loans *loans = &chan->tx.loans;
    ferry__loans_collect(chan);
    for (uint32_t loan = load_acquire(&loans->span); loan--;)
        if (load_relaxed(&loans->bufs[loan]))
            end_loan(loans, loan, true);
}

static void collect_for_pool(struct lender *lender)
{
    ferry_chan *chan = container_of(lender, ferry_chan, tx.loans.lender);
    if (!inherited(chan->generation))
        ferry__loans_collect(chan);
}

static void collect_relayed(struct timer *timer)
{
    ferry_chan *chan = container_of(timer, ferry_chan, tx.loans.timer);
    struct loans *loans = &chan->tx.loans;
    loans->timer_delay = ferry__loans_collect(chan)
                             ? SOONEST_FOLLOW_UP
                             : (int64_t)min_u64(2 * loans->timer_delay, LATEST_FOLLOW_UP);
    if (loans->relayed)
        timer_ensure(timer, loans->timer_delay);
}

void ferry__loans_follow_up(ferry_chan *chan)
{
    struct loans *loans = &chan->tx.loans;
    if (loans->relayed)
        timer_ensure(&loans->timer, SOONEST_FOLLOW_UP);
}

int ferry__loans_enlist(ferry_chan *chan)
{
    struct loans *loans = &chan->tx.loans;
    if (likely(loans->bufs))
        return 0;
    /* Mapped, so that the table never moves under a collector and costs only the pages in play. */
    void *table =
        mmap(NULL, TABLE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (table == MAP_FAILED)
        return fail_errno("cannot lend a buffer");
    loans->bufs = table;
    loans->timer.fire = collect_relayed;
    loans->timer_delay = SOONEST_FOLLOW_UP;
    store_release(&loans->span, FIRST_SPAN); /* pairs with ferry__loans_collect */
    loans->lender = (struct lender){.peer = chan->peer.id, .collect = collect_for_pool};
    ferry__lender_add(&loans->lender);
    return 0;
}

uint32_t ferry__loans_count(ferry_chan *chan, const ferry_buf *buf)
{
    struct loans *loans = &chan->tx.loans;
    uint32_t count = 0;
    for (uint32_t loan = load_acquire(&loans->span); loan--;) { /* pairs with ferry__loans_enlist */
        const ferry_buf *lent = load_relaxed(&loans->bufs[loan]);
        count += buf ? lent == buf : lent != NULL;
    }
    return count;
}

uint32_t ferry__loans_outstanding(ferry_chan *chan)
{
    ferry__loans_collect(chan);
    return ferry__loans_count(chan, NULL);
}

static bool seek_free_loan(struct loans *loans)
{
    uint32_t span = load_relaxed(&loans->span);
    while (loans->cursor < span && load_relaxed(&loans->bufs[loans->cursor]))
        loans->cursor++;
    return loans->cursor < span;
}

/* Leaves the cursor on a free loan if there is one. At least half of the span is kept free, so that
 * the search stays short. */
bool ferry__loans_have_room(ferry_chan *chan)
{
    struct loans *loans = &chan->tx.loans;
    if (likely(seek_free_loan(loans)))
        return true;
    ferry__loans_collect(chan);
    uint32_t span = load_relaxed(&loans->span);
    if (ferry__loans_count(chan, NULL) > span / 2 && span < MOST_LOANS)
        store_release(&loans->span, 2 * span);
    else
        loans->cursor = 0;
    return seek_free_loan(loans);
}

int ferry__loan_begin(ferry_chan *chan, ferry_buf *buf, bool handed_over, uint16_t *loan)
{
    struct loans *loans = &chan->tx.loans;
    int err = ferry__loans_enlist(chan);
    if (err)
        return err;
    if (!ferry__loans_have_room(chan))
        return stalled(chan, STALL_LOANS);
    if (buf->flags & BUF_BORROWED)
        loans->relayed++;
    if (!handed_over)
        count_ref(&buf->refs);
    *loan = loans->cursor++;
    store_release(&loans->bufs[*loan], buf); /* pairs with end_loan */
    return 0;
}

void ferry__loans_free(ferry_chan *chan)
{
    struct loans *loans = &chan->tx.loans;
    if (!loans->bufs)
        return;
    ferry__timer_stop(&loans->timer);
    ferry__lender_remove(&loans->lender);
    ferry__loans_write_off(chan);
    munmap((void *)loans->bufs, TABLE_SIZE);
}
