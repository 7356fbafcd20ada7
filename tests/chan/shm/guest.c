/* What ferry costs the process that it lives in, and what it leaves alone. */
#include "chan/peers.h"

#include <fcntl.h>

enum {
    IDLE_CHANNELS = 20
};

static long switches_of_other_threads(void)
{
    struct rusage all;
    struct rusage mine;

    assert_sys(getrusage(RUSAGE_THREAD, &mine));
    assert_sys(getrusage(RUSAGE_SELF, &all));
    return all.ru_nvcsw - mine.ru_nvcsw;
}

static void receive_until_closed(void *chan)
{
    assert_error(ferry_chan_recv(chan, &(ferry_msg){0}, FERRY_FOREVER), -EPIPE, "");
}

static void poll_until_ready(void *poller)
{
    assert_ok(ferry_poller_wait(poller, &(ferry_ready){0}, FERRY_FOREVER));
}

static void accept_one(void *listener)
{
    ferry_chan_close(test_accept(listener));
}

TEST(nothing_wakes_while_channels_are_idle)
{
    chan_pair waited = pair_open(NULL);
    chan_pair polled = pair_open(NULL);
    ferry_listener *listener = test_listen(NULL);
    ferry_poller *poller = NULL;

    send_numbers(waited.tx, 1000);
    expect_numbers(waited.rx, 1000);
    assert_ok(ferry_poller_open(&poller));
    assert_ok(ferry_poller_add(poller, polled.rx, FERRY_READABLE, NULL));
    pthread_t threads[] = {thread_start(receive_until_closed, waited.rx),
                           thread_start(poll_until_ready, poller),
                           thread_start(accept_one, listener)};

    sleep_for(5 * BRIEFLY);
    assert_eventually(others_are_asleep());
    long before = switches_of_other_threads();
    sleep_for(2500 * MILLISECOND);
    assert_int_equal(switches_of_other_threads(), before);
    assert_true(others_are_asleep());

    ferry_chan_close(waited.tx);
    ferry_chan_close(polled.tx);
    ferry_chan_close(test_connect(NULL));
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        thread_join(threads[i]);
    ferry_poller_close(poller);
    ferry_listener_close(listener);
    pair_close((chan_pair){waited.rx, polled.rx});
}

TEST(an_idle_channel_keeps_under_a_mebibyte_even_after_heavy_use)
{
    chan_pair pairs[IDLE_CHANNELS];
    size_t before = resident_bytes();

    for (size_t i = 0; i < IDLE_CHANNELS; i++) {
        pairs[i] = pair_open(NULL);
        for (int lap = 0; lap < 2; lap++) {
            expect_numbers(pairs[i].rx, fill_with_numbers(pairs[i].tx, 0));
            expect_numbers(pairs[i].tx, fill_with_numbers(pairs[i].rx, 0));
        }
    }
    /* Both ends of each are in this process. */
    assert_in_range(resident_bytes(), before, before + 2 * IDLE_CHANNELS * MIB);
    for (size_t i = 0; i < IDLE_CHANNELS; i++)
        pair_close(pairs[i]);
}

static size_t count_inheritable_descriptors(void)
{
    size_t count = 0;

    for (int fd = 0; fd < 1024; fd++)
        count += fcntl(fd, F_GETFD) == 0;
    return count;
}

TEST(every_descriptor_is_close_on_exec)
{
    size_t before = count_inheritable_descriptors();
    peer other = peer_start(echo, NULL);
    chan_pair pair = pair_open(NULL);
    ferry_listener *listener = test_listen(NULL);
    ferry_poller *poller = NULL;
    ferry_buf *file = buf_adopting(pattern_file(KIB, 1), NULL);
    int fd = -1;

    give_buf(other.chan, pattern_buf(KIB, 1, NULL));
    send_pattern(other.chan, MIB, 2);
    ferry_buf *received = recv_buf(other.chan);
    expect_pattern(other.chan, MIB, 2);
    assert_ok(ferry_chan_fd(other.chan, &fd));
    assert_ok(ferry_listener_fd(listener, &fd));
    assert_ok(ferry_poller_open(&poller));
    assert_ok(ferry_poller_add(poller, pair.rx, FERRY_READABLE, NULL));
    assert_ok(ferry_poller_fd(poller, &fd));
    assert_int_equal(count_inheritable_descriptors(), before);

    ferry_buf_unref(received);
    ferry_buf_unref(file);
    ferry_poller_close(poller);
    ferry_listener_close(listener);
    pair_close(pair);
    peer_finish(other);
}

TEST(signals_stay_the_programs_own)
{
    struct sigaction before[NSIG] = {0};
    sigset_t usr1;

    for (int signal = 1; signal < SIGSYS; signal++)
        assert_sys(sigaction(signal, NULL, &before[signal]));
    chan_pair pair = pair_open(NULL);

    for (int signal = 1; signal < SIGSYS; signal++) {
        struct sigaction now;

        assert_sys(sigaction(signal, NULL, &now));
        assert_true(now.sa_handler == before[signal].sa_handler);
    }

    /* If ferry's thread left this signal unblocked, it would take it and the process would die. */
    sigemptyset(&usr1);
    sigaddset(&usr1, SIGUSR1);
    assert_int_equal(pthread_sigmask(SIG_BLOCK, &usr1, NULL), 0);
    assert_sys(kill(getpid(), SIGUSR1));
    sleep_for(BRIEFLY);
    assert_int_equal(sigwaitinfo(&usr1, NULL), SIGUSR1);
    pair_close(pair);
}
