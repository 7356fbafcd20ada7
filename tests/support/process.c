#include "support/test.h"

#include <grp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum {
    WATCHDOG_SECONDS = 120
};

typedef struct {
    task_fn *fn;
    void *arg;
} task;

static atomic_uint *milestone_reached;

void idle_task(void *unused)
{
    (void)unused;
}

void run_guarded(task_fn *fn, void *arg)
{
    alarm(WATCHDOG_SECONDS);
    holdings before = holdings_now();
    fn(arg);
    assert_no_leaks_since(before);
    if (waitpid(-1, NULL, WNOHANG) >= 0)
        fail_because("left a child process behind");
}

pid_t quiet_fork(void)
{
    /* A sanitizer's allocator stays locked in the child if another thread was inside it. */
    for (int tries = 0; SANITIZED && tries < 1000 && !others_are_asleep(); tries++)
        sleep_for(100 * MICROSECOND);
    assert_sys(fflush(NULL));
    return assert_sys(fork());
}

pid_t child_start(task_fn *fn, void *arg)
{
    pid_t child = quiet_fork();

    if (child == 0) {
        run_guarded(fn, arg);
        _exit(EXIT_SUCCESS);
    }
    return child;
}

static int reap(pid_t child)
{
    int status = 0;

    assert_sys(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)));
    return status;
}

void child_join(pid_t child)
{
    int status = reap(child);

    if (WIFSIGNALED(status))
        fail_because("a child died of SIG%s", sigabbrev_np(WTERMSIG(status)));
    if (WEXITSTATUS(status) == EXIT_SKIPPED)
        _exit(EXIT_SKIPPED);
    if (WEXITSTATUS(status) != EXIT_SUCCESS)
        fail_because("a child failed with status %d", WEXITSTATUS(status));
}

void child_run(task_fn *fn, void *arg)
{
    child_join(child_start(fn, arg));
}

void child_join_signalled(pid_t child, int signal)
{
    int status = reap(child);

    if (!WIFSIGNALED(status) || WTERMSIG(status) != signal)
        fail_because("a child ended with wait status %#x, not SIG%s", status, sigabbrev_np(signal));
}

void child_kill(pid_t child)
{
    assert_sys(kill(child, SIGKILL));
    child_join_signalled(child, SIGKILL);
}

void hang(void)
{
    for (;;)
        pause();
}

static void *thread_main(void *boxed)
{
    task work = *(task *)boxed;

    free(boxed);
    work.fn(work.arg);
    return NULL;
}

pthread_t thread_start(task_fn *fn, void *arg)
{
    task *boxed = malloc(sizeof *boxed);
    pthread_t thread;

    if (!boxed)
        fail_because("out of memory");
    *boxed = (task){fn, arg};
    assert_int_equal(pthread_create(&thread, NULL, thread_main, boxed), 0);
    return thread;
}

void thread_join(pthread_t thread)
{
    assert_int_equal(pthread_join(thread, NULL), 0);
}

void milestones_reset(void)
{
    milestone_reached = shared_memory(sizeof *milestone_reached);
}

void milestone_reach(unsigned milestone)
{
    atomic_store(milestone_reached, milestone);
}

void milestone_await(unsigned milestone)
{
    assert_eventually(atomic_load(milestone_reached) >= milestone);
}

void *shared_memory(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    assert_ptr_not_equal(memory, MAP_FAILED);
    return memory;
}

void require_root(void)
{
    if (geteuid() != 0)
        skip_because("only root can act as another user");
}

void become_user(uid_t uid, gid_t gid, gid_t extra_group)
{
    assert_sys(setgroups(1, &extra_group));
    assert_sys(setresgid(gid, gid, gid));
    assert_sys(setresuid(uid, uid, uid));
    assert_sys(prctl(PR_SET_DUMPABLE, 1)); /* or the leak check may not read /proc/self */
}

static void namespace_init(void *arg)
{
    const task *work = arg;

    assert_sys(prctl(PR_SET_PDEATHSIG, SIGKILL));
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("proc", "/proc", "proc", 0, NULL) < 0 ||
        mount("tmpfs", "/dev/shm", "tmpfs", 0, NULL) < 0)
        skip_because("mounting is not permitted");
    work->fn(work->arg);
}

/* A new PID namespace holds the caller's children, not the caller. */
static void namespace_parent(void *work)
{
    if (unshare(CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNS | CLONE_NEWNET) < 0)
        skip_because("new namespaces are not permitted");
    child_run(namespace_init, work);
    _exit(EXIT_SUCCESS); /* /proc now shows a namespace that this process is not in */
}

pid_t child_start_in_namespaces(task_fn *fn, void *arg)
{
    return child_start(namespace_parent, &(task){fn, arg});
}

void require_namespaces(void)
{
    child_join(child_start_in_namespaces(idle_task, NULL));
}
