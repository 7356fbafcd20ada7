/* probe_server ADDRESS [accept_files]: serves the probe module until SIGTERM, under the leak check.
 */
#include "rig.h"

static void serve_plan(void *plan)
{
    atomic_bool ready;

    serve(plan, &ready);
}

static void idle(void *arg)
{
    (void)arg;
}

int main(int argc, char **argv)
{
    /* ThreadSanitizer starts a thread of its own with the first, which would count as a leak. */
    thread_join(thread_start(idle, NULL));
    run_guarded(serve_plan, &(server_plan){.address = argv[1], .opts.accept_files = argc > 2});
    return EXIT_SUCCESS;
}
