#include "output.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "text.h"

/* Static functions here return 0 or an errno. */

bool output_is_stdout(const char *path)
{
    struct stat file, out;

    if (!strcmp(path, "-"))
        return true;
    /* A device such as /dev/null can be both by chance. */
    return stat(path, &file) == 0 && !S_ISCHR(file.st_mode) && fstat(STDOUT_FILENO, &out) == 0 &&
           file.st_dev == out.st_dev && file.st_ino == out.st_ino;
}

static int locate_existing(struct destination *to, const char *path)
{
    if (stat(path, &to->like) < 0 || access(path, W_OK) < 0)
        return errno;
    if (S_ISDIR(to->like.st_mode))
        return EISDIR;
    to->kind = S_ISREG(to->like.st_mode) ? REGULAR_FILE : SPECIAL_FILE;
    return to->kind == SPECIAL_FILE || realpath(path, to->path) ? 0 : errno;
}

static int locate_new(struct destination *to, const char *path)
{
    if (errno != ENOENT || !*path || path[strlen(path) - 1] == '/')
        return errno;

    mode_t mask = umask(0);
    umask(mask);
    to->kind = REGULAR_FILE;
    to->like = (struct stat){.st_mode = 0666 & ~mask, .st_uid = -1, .st_gid = -1};
    snprintf(to->path, sizeof to->path, "%s", path);
    return 0;
}

static int locate(struct destination *to, const char *path)
{
    *to = (struct destination){.kind = STANDARD_OUTPUT};
    if (output_is_stdout(path))
        return 0;

    int err = lstat(path, &to->like) == 0 ? locate_existing(to, path) : locate_new(to, path);
    if (err || to->kind != REGULAR_FILE)
        return err;

    char copy[PATH_MAX];
    snprintf(to->folder, sizeof to->folder, "%s", dirname(memcpy(copy, to->path, sizeof copy)));
    return access(to->folder, W_OK | X_OK) < 0 ? errno : 0;
}

void output_put(FILE *stream, const void *data, size_t len)
{
    if (len == 0)
        return;
    if (!isatty(fileno(stream))) {
        fwrite(data, 1, len, stream);
        return;
    }
    text_put(stream, data, len, "\n\t");
    if (((const char *)data)[len - 1] != '\n')
        fputc('\n', stream);
}

static int write_stream(FILE *stream, const void *data, size_t len)
{
    output_put(stream, data, len);
    return ferror(stream) || fflush(stream) != 0 ? errno : 0;
}

static int write_in_place(const char *path, const void *data, size_t len)
{
    FILE *stream = fopen(path, "we");
    if (!stream)
        return errno;

    int err = write_stream(stream, data, len);
    fclose(stream);
    return err;
}

/* Takes `fd`. */
static int fill_draft(int fd, const struct stat *like, const void *data, size_t len)
{
    FILE *stream = fdopen(fd, "w");
    if (!stream) {
        close(fd);
        return ENOMEM;
    }

    /* Only root can give a file away. If the group changes, its rights are not passed on. */
    bool same_group =
        fchown(fd, like->st_uid, like->st_gid) == 0 || fchown(fd, -1, like->st_gid) == 0;
    fchmod(fd, like->st_mode & (same_group ? 0777 : 0707));

    int err = write_stream(stream, data, len);
    if (!err && fsync(fd) < 0)
        err = errno;
    fclose(stream);
    return err;
}

static int replace_file(const struct destination *to, const void *data, size_t len)
{
    char draft[PATH_MAX + sizeof "/.ferry-XXXXXX"];
    sigset_t all, before;

    /* Ctrl-C waits until the draft has been renamed or removed. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);

    snprintf(draft, sizeof draft, "%s/.ferry-XXXXXX", to->folder);
    int fd = mkostemp(draft, O_CLOEXEC);
    int err = fd < 0 ? errno : fill_draft(fd, &to->like, data, len);
    if (!err && rename(draft, to->path) < 0)
        err = errno;
    if (err && fd >= 0)
        unlink(draft);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return err;
}

static int write_to(const char *path, const void *data, size_t len)
{
    struct destination to;
    int err = locate(&to, path);

    if (err)
        return err;
    if (to.kind == STANDARD_OUTPUT)
        return write_stream(stdout, data, len);
    return to.kind == SPECIAL_FILE ? write_in_place(path, data, len) : replace_file(&to, data, len);
}

int output_status(const char *path, int err)
{
    if (!err)
        return EXIT_SUCCESS;
    return fail("cannot write %s: %s", strcmp(path, "-") ? path : "standard output", strerror(err));
}

int output_locate(struct destination *to, const char *path)
{
    return output_status(path, locate(to, path));
}

int output_check(const char *path)
{
    struct destination to;

    return output_locate(&to, path);
}

int output_write(const char *path, const void *data, size_t len)
{
    return output_status(path, write_to(path, data, len));
}
