/* 1080p Y4M from a file, through two commands on a core each, to /dev/null. A round is the whole
 * life of both, and its cost is for one frame. */
#include "with_streams.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum {
    FRAMES = 150
};

static void (*run_commands)(int output);
static int video, nowhere;
static size_t video_size;

static int checked(int result, const char *what)
{
    if (result < 0)
        err(1, "%s", what);
    return result;
}

/* It stays in the page cache. */
static void write_video(void)
{
    void *pixels = payload_new(player.size);
    FILE *file = tmpfile();

    if (!file)
        err(1, "tmpfile");
    fputs("YUV4MPEG2 W1920 H1080 F30:1 Ip A1:1 C420jpeg\n", file);
    for (uint64_t seq = 1; seq <= FRAMES; seq++) {
        fputs("FRAME\n", file);
        fwrite(payload_stamp(pixels, player.size, seq), 1, player.size, file);
    }
    if (fflush(file) != 0 || ferror(file))
        err(1, "cannot write the video");
    video = fileno(file);
    video_size = (size_t)ftell(file);
}

static void start(char *const argv[], int input, int output, bool far)
{
    if (checked(fork(), "fork") > 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (far)
        pin(player.far_cpu);
    dup2(input, STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    execvp(argv[0], argv);
    err(1, "%s", argv[0]);
}

static void run_ferry(int output)
{
    struct address address = address_for("video");

    start((char *[]){FERRY_PATH, "sub", address.text, NULL}, nowhere, output, true);
    start((char *[]){FERRY_PATH, "pub", address.text, NULL}, video, nowhere, false);
}

static void run_cat(int output)
{
    int ends[2];

    checked(pipe2(ends, O_CLOEXEC), "pipe");
    start((char *[]){"cat", NULL}, ends[0], output, true);
    start((char *[]){"cat", NULL}, video, ends[1], false);
    close(ends[0]);
    close(ends[1]);
}

static void play_to(int output)
{
    int status;

    lseek(video, 0, SEEK_SET);
    run_commands(output);
    while (wait(&status) > 0)
        expect(status, 0, "a command's wait status");
}

static void *map_video(int fd)
{
    void *bytes = mmap(NULL, video_size, PROT_READ, MAP_SHARED, fd, 0);

    if (bytes == MAP_FAILED)
        err(1, "mmap");
    return bytes;
}

/* /dev/null would take anything. */
static void check_output(void)
{
    int output = checked(memfd_create("output", MFD_CLOEXEC), "memfd_create");

    play_to(output);
    expect(lseek(output, 0, SEEK_END), video_size, "the output's size");
    void *got = map_video(output), *wanted = map_video(video);

    if (memcmp(got, wanted, video_size) != 0)
        errx(1, "the output is not the input");
    munmap(got, video_size);
    munmap(wanted, video_size);
    close(output);
}

static void open_files(void)
{
    run_commands = in_mode("cat") ? run_cat : run_ferry;
    player.version = in_mode("cat") ? "" : ferry_version();
    nowhere = checked(open("/dev/null", O_RDWR | O_CLOEXEC), "/dev/null");
    write_video();
    check_output();
}

static double time_a_frame(void)
{
    int64_t before = now_ns();

    play_to(nowhere);
    return (double)(now_ns() - before) / FRAMES;
}

const struct play plays[] = {
    {"pipeline", open_files, .sample = time_a_frame},
    {0},
};
