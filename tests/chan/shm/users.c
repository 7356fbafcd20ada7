/* Other users, and other containers. */
#include "chan/peers.h"

#include <grp.h>
#include <sys/stat.h>

enum {
    OWNER = 61001,
    GUEST = 61002,
    ADMITTED = 61100,
    UNRELATED = 61200
};

typedef struct {
    uid_t uid;
    gid_t gid, extra_group;
} identity;

static void use_everything(ferry_chan *chan)
{
    ferry_pool *pool = pool_with(&(ferry_pool_opts){.any_peer = true});
    ferry_buf *bufs[] = {pattern_buf(MIB, 1, NULL), pattern_buf(MIB, 1, READ_ONLY),
                         pattern_pooled(pool, KIB, 1)};

    for (size_t len = 1; len <= 4 * MIB; len *= 4) {
        sleep_for(MILLISECOND); /* so that the peer has to be woken */
        send_pattern(chan, len, len);
        expect_pattern(chan, len, len);
    }
    for (size_t i = 0; i < COUNT_OF(bufs); i++) {
        ferry_buf *returned = pass_buf((chan_pair){chan, chan}, bufs[i]);

        assert_true(same_memory(bufs[i], returned));
        ferry_buf_unref(returned);
        ferry_buf_unref(bufs[i]);
    }
    assert_ok(ferry_chan_flush(chan, PATIENCE));
    ferry_pool_close(pool);
}

static void serve_as_owner(void *opts)
{
    become_user(OWNER, OWNER, ADMITTED);
    ferry_listener *listener = test_listen(opts);

    milestone_reach(1);
    for (;;) {
        ferry_chan *chan = test_accept(listener);

        send_number(chan, describe_chan(chan).peer_uid, 0);
        echo(chan);
        ferry_chan_close(chan);
    }
}

static pid_t owner_start(const char *group)
{
    require_root();
    assert_sys(chown("sockets", OWNER, OWNER));
    assert_sys(chmod("sockets", 0755));
    pid_t owner = child_start(serve_as_owner, &(ferry_chan_opts){.group = group});

    milestone_await(1);
    return owner;
}

static void be_admitted(void *arg)
{
    const identity *who = arg;

    become_user(who->uid, who->gid, who->extra_group);
    ferry_chan *chan = test_connect(NULL);

    assert_int_equal(describe_chan(chan).peer_uid, OWNER);
    assert_int_equal(recv_number(chan), who->uid);
    use_everything(chan);
    ferry_chan_close(chan);
}

static void be_refused(void *arg)
{
    const identity *who = arg;

    become_user(who->uid, who->gid, who->extra_group);
    assert_error(ferry_connect(&(ferry_chan *){0}, test_address(), NULL, PATIENCE), -EACCES,
                 "user");
}

/* The second time, the socket's own permissions no longer stand in the way. */
static void assert_refused(identity who)
{
    child_run(be_refused, &who);
    assert_sys(chown("sockets/test", OWNER, who.gid));
    assert_sys(chmod("sockets/test", 0777));
    child_run(be_refused, &who);
}

TEST(only_the_same_user_may_connect_by_default)
{
    pid_t owner = owner_start(NULL);

    assert_refused((identity){GUEST, OWNER, ADMITTED});
    child_run(be_admitted, &(identity){OWNER, UNRELATED, UNRELATED});
    child_kill(owner);
}

TEST(an_admitted_group_works_in_full_and_anyone_else_is_refused)
{
    pid_t owner = owner_start("61100");

    child_run(be_admitted, &(identity){GUEST, ADMITTED, UNRELATED});
    child_run(be_admitted, &(identity){GUEST, UNRELATED, ADMITTED});
    assert_refused((identity){GUEST, UNRELATED, UNRELATED});
    child_run(be_admitted, &(identity){OWNER, UNRELATED, UNRELATED});
    child_kill(owner);
}

static void connect_through_group(void *group)
{
    become_user(GUEST, GUEST, *(gid_t *)group);
    ferry_chan_close(test_connect(NULL));
}

TEST(a_group_may_be_given_by_name)
{
    require_root();
    gid_t gid = getegid();
    const struct group *group = getgrgid(gid);

    assert_sys(chmod("sockets", 0755));
    ferry_listener *listener = test_listen(&(ferry_chan_opts){.group = group->gr_name});

    child_run(connect_through_group, &gid);
    ferry_chan_close(test_accept(listener));
    ferry_listener_close(listener);
}

TEST(an_unknown_group_is_named)
{
    ferry_chan_opts opts = {.group = "no-such-crew"};

    assert_error(ferry_listen(&(ferry_listener *){0}, test_address(), &opts), -EINVAL, opts.group);
}

static void serve_in_a_container(void *unused)
{
    (void)unused;
    ferry_listener *listener = test_listen(NULL);
    ferry_chan *chan = test_accept(listener);

    assert_int_equal(describe_chan(chan).peer_pid, 0);
    echo(chan);
    ferry_chan_close(chan);

    test_accept(listener);
    hang();
}

static void visit_from_a_container(void *unused)
{
    (void)unused;
    ferry_chan *chan = test_connect(NULL);

    assert_int_equal(describe_chan(chan).peer_pid, 0);
    assert_error(ferry_listen(&(ferry_listener *){0}, test_address(), NULL), -EADDRINUSE, "");
    use_everything(chan);
    ferry_chan_close(chan);

    chan = test_connect(NULL);
    milestone_reach(1);
    expect_end(chan, -ECONNRESET);
    ferry_chan_close(chan);
    assert_eventually(address_is_free()); /* a dying process closes its sockets one by one */
}

TEST(two_containers_that_share_only_the_socket_folder_work_in_full)
{
    require_namespaces();
    pid_t server = child_start_in_namespaces(serve_in_a_container, NULL);
    pid_t client = child_start_in_namespaces(visit_from_a_container, NULL);

    milestone_await(1);
    child_kill(server);
    child_join(client);
}
