/* Keeps a model's weights on the GPU, and returns them, read-only, to clients that come and go. */
#include <err.h>

#include <ferry/ferry.h>

static int give_weights(ferry_task *task)
{
    ferry_buf *weights = task->user;

    return ferry_task_return(task, &(ferry_held){.buf = weights, .len = ferry_buf_size(weights)});
}

int main(void)
{
    static const float model[] = {0.5f, 1.5f, 2.5f, 3.5f};
    ferry_buf_opts on_gpu = {.device = "cuda:0", .read_only = true};
    ferry_server *server;
    ferry_buf *weights;

    if (ferry_buf_new(&weights, sizeof model, &on_gpu) ||
        ferry_buf_write(weights, 0, model, sizeof model) ||
        ferry_server_open(&server, "model", NULL) ||
        ferry_server_add(server, "weights", give_weights, weights) || ferry_server_run(server))
        errx(1, "%s", ferry_error());

    ferry_server_close(server);
    ferry_buf_unref(weights);
    return 0;
}
