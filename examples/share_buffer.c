/* Hands a buffer to another process. Both map the same memory, so each sees the other's writes. */
#include <err.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <ferry/ferry.h>

#define TIMEOUT 10000000000 /* ten seconds */

static int write_greeting(const char *address)
{
    ferry_chan *chan;
    ferry_msg msg;

    if (ferry_connect(&chan, address, NULL, TIMEOUT) || ferry_chan_recv(chan, &msg, TIMEOUT))
        errx(1, "%s", ferry_error());

    size_t size = ferry_buf_size(msg.bufs[0]);
    snprintf(ferry_buf_data(msg.bufs[0]), size, "the child got %zu bytes", size);

    ferry_chan_release(chan, &msg);
    ferry_chan_close(chan);
    return 0;
}

int main(void)
{
    ferry_listener *listener;
    ferry_chan *chan;
    ferry_buf *buf;
    char address[32];
    int status;

    snprintf(address, sizeof address, "share-buffer-%d", getpid());
    if (fork() == 0)
        return write_greeting(address);

    if (ferry_buf_new(&buf, 4096, NULL) || ferry_listen(&listener, address, NULL) ||
        ferry_accept(listener, &chan, TIMEOUT) ||
        ferry_chan_send_bufs(chan, NULL, 0, &buf, 1, 0, TIMEOUT))
        errx(1, "%s", ferry_error());

    if (wait(&status) < 0 || status != 0)
        errx(1, "the child failed");
    printf("the buffer now says \"%s\"\n", (char *)ferry_buf_data(buf));

    ferry_chan_close(chan);
    ferry_listener_close(listener);
    ferry_buf_unref(buf);
    return 0;
}
