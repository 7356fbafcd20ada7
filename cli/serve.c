/* ferry serve */
#include <limits.h>
#include <signal.h>

#include <ferry/ferry.h>

#include "command.h"
#include "text.h"

static const char *group, *accept_files;
static ferry_server *server;

static void stop(__attribute__((unused)) int signal_number)
{
    ferry_server_stop(server);
}

static void on_stop_signals(void (*handler)(int))
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};

    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
}

/* Signals wait while the socket exists and the handler that leads to its removal does not. */
static int open_server(const char *address)
{
    ferry_server_opts opts = {.group = group, .accept_files = accept_files != NULL};
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    int err = ferry_server_open(&server, address, &opts);
    if (err == 0)
        on_stop_signals(stop);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return err;
}

static int load_and_serve(const char *address, char **modules)
{
    for (; *modules; modules++) {
        if (ferry_server_load(server, *modules) < 0)
            return fail("%s", ferry_error());
    }
    say("serving at %s", address);
    return ferry_server_run(server) < 0 ? fail("%s", ferry_error()) : EXIT_SUCCESS;
}

static int run_serve(char **operands)
{
    /* What functions print shows at once, and clients are served even when nobody reads it. */
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGPIPE, SIG_IGN);

    if (open_server(operands[0]) < 0)
        return fail("%s", ferry_error());

    int status = load_and_serve(operands[0], operands + 1);
    on_stop_signals(SIG_IGN);
    ferry_server_close(server);
    return status;
}

const struct command serve_command = {
    .name = "serve",
    .operands = "ADDRESS MODULE...",
    .min_operands = 2,
    .max_operands = INT_MAX,
    .summary = "Run a worker for clients to connect to",
    .details = "ADDRESS is a name in the socket folder ($FERRY_DIR, else /tmp/ferry-$UID) or,\n"
               "if it has a slash, the path of a socket. A MODULE with a slash is a path; any\n"
               "other is looked for in $FERRY_MODULE_PATH and among ferry's own, such as\n"
               "'example'. SIGTERM or Ctrl-C removes the socket and lets accepted calls\n"
               "finish.\n",
    .options =
        {
            {"group", "GROUP", "also admit this group's members, by name or number", &group},
            {"accept-files", NULL, "map clients' files; one that shrinks kills this worker",
             &accept_files},
        },
    .run = run_serve,
};
