/* The floor: a bare ping-pong on two cache lines, whose message is its sequence number.
 * Modes: "spin" and "pause", since which is faster depends on where the two cores are. */
#include "link.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <sys/mman.h>

/* Far enough apart that fetching one line does not prefetch the other. */
struct line {
    alignas(2048) _Atomic uint64_t seq;
};

static struct line *lines, *outgoing, *incoming;
static bool pausing;

static inline void pause_cpu(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

void link_open(void)
{
    lines = shared_new(sizeof *lines * 2);
    pausing = in_mode("pause");
    fork_far_end();
    outgoing = &lines[player.is_far];
    incoming = &lines[!player.is_far];
}

void link_send(uint64_t seq, size_t len, bool more)
{
    (void)len, (void)more;
    atomic_store_explicit(&outgoing->seq, seq, memory_order_release);
}

void link_recv(uint64_t seq, size_t len)
{
    struct line *line = incoming;
    uint64_t seen;

    (void)len;
    while ((seen = atomic_load_explicit(&line->seq, memory_order_acquire)) == seq - 1)
        if (pausing)
            pause_cpu();
    expect(seen, seq, "the sequence number");
}

void link_close(void)
{
    munmap(lines, sizeof *lines * 2);
}
