/* The log: silent by default, on standard error or in a callback when asked. */
#include "support/test.h"

#include <fcntl.h>
#include <sys/stat.h>

/* Only the callback writes it, so ThreadSanitizer sees any two calls that overlap. */
typedef struct {
    size_t lines;
    ferry_log_level most_verbose;
} transcript;

static void record(ferry_log_level level, const char *line, void *user)
{
    transcript *log = user;

    assert_in_range(level, FERRY_LOG_ERROR, FERRY_LOG_DEBUG);
    assert_true(*line && !strchr(line, '\n'));
    log->lines++;
    if (level > log->most_verbose)
        log->most_verbose = level;
}

static void do_something_worth_logging(const char *address)
{
    ferry_listener *listener = NULL;
    ferry_chan *chan = NULL;

    assert_ok(ferry_listen(&listener, address, NULL));
    assert_ok(ferry_connect(&chan, address, NULL, PATIENCE));
    ferry_chan_close(chan);
    ferry_listener_close(listener);
}

/* Returns how many bytes ferry wrote to standard output and error. */
static size_t output_of_some_work(void)
{
    int capture = assert_sys(open("output", O_WRONLY | O_CREAT | O_TRUNC, 0600));
    int out = assert_sys(dup(STDOUT_FILENO));
    int err = assert_sys(dup(STDERR_FILENO));
    struct stat written;

    assert_sys(dup2(capture, STDOUT_FILENO));
    assert_sys(dup2(capture, STDERR_FILENO));
    do_something_worth_logging("log");
    assert_sys(fflush(NULL));
    assert_sys(dup2(out, STDOUT_FILENO));
    assert_sys(dup2(err, STDERR_FILENO));
    assert_sys(fstat(capture, &written));
    close(capture);
    close(out);
    close(err);
    return written.st_size;
}

TEST(nothing_is_printed_unless_the_environment_asks)
{
    assert_sys(unsetenv("FERRY_LOG"));
    assert_int_equal(output_of_some_work(), 0);
}

TEST(an_unknown_level_in_the_environment_is_silence)
{
    assert_sys(setenv("FERRY_LOG", "loud", 1));
    assert_int_equal(output_of_some_work(), 0);
}

TEST(a_callback_replaces_standard_error_until_it_is_removed)
{
    transcript log = {0};

    assert_sys(setenv("FERRY_LOG", "debug", 1));
    assert_true(output_of_some_work() > 0);

    ferry_log_to(record, FERRY_LOG_DEBUG, &log);
    assert_int_equal(output_of_some_work(), 0);
    ferry_log_to(NULL, 0, NULL);
    size_t lines = log.lines;
    assert_true(lines > 0);

    assert_true(output_of_some_work() > 0);
    assert_int_equal(log.lines, lines);
}

TEST(a_callback_gets_nothing_beyond_its_level)
{
    for (ferry_log_level level = FERRY_LOG_ERROR; level <= FERRY_LOG_DEBUG; level++) {
        transcript log = {0};

        ferry_log_to(record, level, &log);
        do_something_worth_logging("log");
        ferry_log_to(NULL, 0, NULL);
        assert_true(log.most_verbose <= level);
    }
}

TEST(a_newline_in_a_name_does_not_split_a_line)
{
    transcript log = {0};

    ferry_log_to(record, FERRY_LOG_DEBUG, &log);
    do_something_worth_logging("two\nlines");
    ferry_log_to(NULL, 0, NULL);
    assert_true(log.lines > 0);
}

static atomic_bool stop;

static void keep_logging(void *address)
{
    while (!stop)
        do_something_worth_logging(address);
}

TEST(a_replaced_callback_is_never_called_again)
{
    pthread_t threads[] = {thread_start(keep_logging, "one"), thread_start(keep_logging, "two")};

    for (size_t lines = 0; lines < 200;) {
        transcript log = {0};

        ferry_log_to(record, FERRY_LOG_DEBUG, &log);
        sleep_for(MILLISECOND);
        ferry_log_to(NULL, 0, NULL);
        size_t at_removal = log.lines;
        sleep_for(MILLISECOND);
        assert_int_equal(log.lines, at_removal);
        lines += at_removal;
    }
    stop = true;
    thread_join(threads[0]);
    thread_join(threads[1]);
}
