/* Sends a message to another process, which reads it in place and answers. */
#include <err.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <ferry/ferry.h>

#define TIMEOUT 10000000000 /* ten seconds */

static int ask(const char *address)
{
    ferry_chan *chan;
    ferry_msg answer;

    if (ferry_connect(&chan, address, NULL, TIMEOUT) || /* waits for the listener to appear */
        ferry_chan_send(chan, "ping", 4, 0, TIMEOUT) || ferry_chan_recv(chan, &answer, TIMEOUT))
        errx(1, "%s", ferry_error());
    printf("the child got \"%.*s\"\n", (int)answer.len, (char *)answer.data);

    ferry_chan_release(chan, &answer);
    ferry_chan_close(chan);
    return 0;
}

int main(void)
{
    ferry_listener *listener;
    ferry_chan *chan;
    ferry_msg question;
    void *slot;
    char address[32];
    int status;

    snprintf(address, sizeof address, "send-message-%d", getpid());
    if (fork() == 0)
        return ask(address);

    if (ferry_listen(&listener, address, NULL) || ferry_accept(listener, &chan, TIMEOUT) ||
        ferry_chan_recv(chan, &question, TIMEOUT))
        errx(1, "%s", ferry_error());

    /* Reserve and commit build a message where the peer will read it, with no copy. */
    if (ferry_chan_reserve(chan, 64, &slot, TIMEOUT))
        errx(1, "%s", ferry_error());
    int len = snprintf(slot, 64, "pong for %.*s", (int)question.len, (char *)question.data);
    if (ferry_chan_commit(chan, len < 64 ? len : 63, 0))
        errx(1, "%s", ferry_error());

    ferry_chan_release(chan, &question);
    ferry_chan_close(chan);
    ferry_listener_close(listener);
    return wait(&status) < 0 || status != 0;
}
