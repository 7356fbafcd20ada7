/* Children and threads, who they run as, and keeping in step with them. */
#ifndef TESTS_SUPPORT_PROCESS_H
#define TESTS_SUPPORT_PROCESS_H

#include <pthread.h>
#include <sys/types.h>

typedef void task_fn(void *arg);

void idle_task(void *unused);

/* fork, at a moment when the sanitizers survive it. */
pid_t quiet_fork(void);

/* Runs `fn` in a forked child, under the watchdog and the leak check. A child that is meant to
 * leave things open ends with _exit(0). ThreadSanitizer cannot follow a child that is forked
 * while other threads run, ferry's included, so threaded tests fork before they open anything. */
pid_t child_start(task_fn *fn, void *arg);
/* Reaps a child; if it failed or skipped, so does the case. */
void child_join(pid_t child);
/* Start and join in one. */
void child_run(task_fn *fn, void *arg);
/* Reaps a child that `signal` must have ended. */
void child_join_signalled(pid_t child, int signal);
/* Kills and reaps a child that must still have been running. */
void child_kill(pid_t child);
/* Waits to be killed. */
_Noreturn void hang(void);

pthread_t thread_start(task_fn *fn, void *arg);
void thread_join(pthread_t thread);

/* One rising number, shared by a case's threads and children, which starts at 0. */
void milestone_reach(unsigned milestone);
void milestone_await(unsigned milestone);

/* Zeroed memory that later children share. It lasts as long as the case. */
void *shared_memory(size_t size);

/* Skips the case unless it runs as root. */
void require_root(void);
/* For good, so call it in a child. `extra_group` is the one supplementary group. */
void become_user(uid_t uid, gid_t gid, gid_t extra_group);

/* As child_start, in new PID, IPC, mount and network namespaces with their own /proc and /dev/shm.
 * Joining it skips the case where that is not permitted; killing it kills all that is inside. */
pid_t child_start_in_namespaces(task_fn *fn, void *arg);
/* Skips the case now where that is not permitted. */
void require_namespaces(void);

/* For the runner: starts the milestones again, and runs `fn` under the watchdog and leak check. */
void milestones_reset(void);
void run_guarded(task_fn *fn, void *arg);

#endif
