#include "pipeline.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <ferry/ferry.h>

#include "show.h"
#include "text.h"
#include "units.h"

#define WIDTH 640
#define HEIGHT 480
#define RATE 60
#define FRAMES 60
#define PATIENCE (30 * SECOND)

struct camera {
    ferry_pub *pub;
    ferry_worker *worker;
    ferry_queue *queue;
    ferry_fn invert;
};

/* What the camera tells the viewer in each frame's user data. */
struct tag {
    int32_t camera_pid, worker_pid;
    uint64_t copies;
};

/* Stripes that move from frame to frame. */
static unsigned char scene(uint64_t frame, size_t x, size_t y)
{
    return x + 2 * y + 3 * frame;
}

static struct tag current_tag(const struct camera *camera)
{
    ferry_worker_info worker;
    ferry_queue_info queue;

    ferry_worker_describe(camera->worker, &worker);
    ferry_queue_describe(camera->queue, &queue);
    return (struct tag){getpid(), worker.pid, queue.bufs_copied};
}

static void capture(ferry_frame *frame, uint64_t number)
{
    ferry_frame_info *info = ferry_frame_describe(frame);
    unsigned char *pixel = ferry_frame_data(frame);

    info->capture_start = ferry_now();
    for (size_t y = 0; y < HEIGHT; y++) {
        for (size_t x = 0; x < WIDTH; x++)
            *pixel++ = scene(number, x, y);
    }
    info->capture_end = ferry_now();
}

static void shoot(const struct camera *camera, uint64_t number)
{
    ferry_ref ref = {.access = FERRY_READ | FERRY_WRITE};
    ferry_request request = {.fn = camera->invert, .bufs = &ref, .nbufs = 1};
    ferry_layout layout;
    ferry_frame *frame;

    must(ferry_layout_image(&layout, &ref.len, FERRY_GREY, WIDTH, HEIGHT, 8));
    must(ferry_pub_loan(camera->pub, ref.len, &frame, PATIENCE));
    capture(frame, number);
    ref.buf = ferry_frame_buf(frame);
    must(ferry_call(camera->queue, &request, NULL, PATIENCE));

    struct tag tag = current_tag(camera);
    memcpy(ferry_frame_describe(frame)->user, &tag, sizeof tag);
    ferry_frame_describe(frame)->layout = layout;
    must(ferry_pub_send(camera->pub, frame));
}

static void sleep_until(int64_t time)
{
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
                    &(struct timespec){time / SECOND, time % SECOND}, NULL);
}

static void run_camera(const char *address)
{
    /* The last two let the worker write the stream's own memory. */
    ferry_pub_opts opts = {.wait_for = 1, .pass_on = true, .unsealed = true};
    struct camera camera;

    must(ferry_pub_open(&camera.pub, address, &opts));
    must(ferry_worker_spawn(&camera.worker, NULL));
    must(ferry_worker_load(camera.worker, "example"));
    must(ferry_worker_find(camera.worker, "invert", &camera.invert));
    must(ferry_queue_open(&camera.queue, camera.worker));

    int64_t start = ferry_now();
    for (int number = 0; number < FRAMES; number++) {
        sleep_until(start + number * SECOND / RATE);
        shoot(&camera, number);
    }
    ferry_queue_close(camera.queue);
    ferry_worker_close(camera.worker);
    ferry_pub_close(camera.pub);
}

static bool is_inverted_scene(ferry_frame *frame, uint64_t number)
{
    const unsigned char *pixel = ferry_frame_data(frame);
    bool right = true;

    if (ferry_frame_size(frame) != (size_t)WIDTH * HEIGHT)
        return false;
    for (size_t y = 0; y < HEIGHT; y++) {
        for (size_t x = 0; x < WIDTH; x++)
            right &= *pixel++ == 255 - scene(number, x, y);
    }
    return right;
}

static void run_viewer(const char *address)
{
    int64_t since_capture[FRAMES], since_send[FRAMES];
    ferry_sub *sub;
    ferry_sub_info info;
    struct tag tag;

    must(ferry_sub_open(&sub, address, NULL, PATIENCE));
    for (int number = 0; number < FRAMES; number++) {
        ferry_frame *frame;

        must(ferry_sub_recv(sub, &frame, PATIENCE));
        int64_t now = ferry_now();
        const ferry_frame_info *about = ferry_frame_describe(frame);

        since_capture[number] = now - about->capture_end;
        since_send[number] = now - about->send_time;
        memcpy(&tag, about->user, sizeof tag);
        if (!is_inverted_scene(frame, number))
            exit(fail("frame %d is not the camera's picture inverted", number));
        ferry_frame_release(frame);
    }
    ferry_sub_describe(sub, &info);
    ferry_sub_close(sub);

    label("camera, worker, viewer");
    printf("processes %d, %d and %d\n", tag.camera_pid, tag.worker_pid, getpid());
    label("the viewer got");
    printf("%" PRIu64 " frames of %dx%d at %d Hz, every pixel right\n", info.received, WIDTH,
           HEIGHT, RATE);
    label("copies on the way");
    printf("%" PRIu64 "\n", tag.copies);
    show_timing("from capture to viewer", timing_of(since_capture, FRAMES));
    show_timing("from send to viewer", timing_of(since_send, FRAMES));
    label("awake before the frame");
    printf("%" PRIu64 " times in %d\n", info.woken_ahead, FRAMES);
}

void show_pipeline(void)
{
    char address[32];
    int status;

    snprintf(address, sizeof address, "demo-camera-%d", getpid());
    fflush(stdout);

    pid_t camera = fork();
    if (camera < 0)
        exit(fail("cannot start the camera: %s", strerror(errno)));
    if (camera == 0) {
        run_camera(address);
        _exit(EXIT_SUCCESS);
    }
    run_viewer(address);
    if (waitpid(camera, &status, 0) < 0 || status != 0)
        exit(fail("the camera did not end well"));
}
