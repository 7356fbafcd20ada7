/* Addresses as names and paths, and what may already be at them. */
#include "chan/peers.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

static mode_t type_of(const char *path)
{
    struct stat status;

    return lstat(path, &status) < 0 ? 0 : status.st_mode & S_IFMT;
}

static void assert_refused(const char *address, int code, const char *cause)
{
    assert_error(ferry_listen(&(ferry_listener *){0}, address, NULL), code, cause);
    assert_error(ferry_connect(&(ferry_chan *){0}, address, NULL, BRIEFLY), code, cause);
}

TEST(a_name_is_a_socket_in_the_folder_and_goes_with_its_listener)
{
    ferry_listener *listener = NULL;

    assert_ok(ferry_listen(&listener, "camera", NULL));
    assert_int_equal(type_of("sockets/camera"), S_IFSOCK);
    assert_serves(listener, "./sockets/camera");
    ferry_listener_close(listener);
    assert_sys(rmdir("sockets")); /* so it is empty */
}

TEST(a_relative_path_is_removed_even_after_a_change_of_folder)
{
    ferry_listener *listener = NULL;

    assert_ok(ferry_listen(&listener, "./camera", NULL));
    assert_sys(chdir("sockets"));
    assert_serves(listener, "../camera");
    ferry_listener_close(listener);
    assert_int_equal(type_of("../camera"), 0);
}

TEST(a_missing_socket_folder_is_made_private)
{
    struct stat status;

    assert_sys(rmdir("sockets"));
    umask(0);
    pair_close(pair_open(NULL));
    assert_sys(stat("sockets", &status));
    assert_int_equal(status.st_mode & 0777, 0700);
}

TEST(another_kind_of_file_at_the_address_is_never_removed)
{
    static const char *const names[] = {"./file", "./folder", "./link", "./fifo"};
    int file = assert_sys(open("file", O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    struct stat status;

    assert_int_equal(write(file, "precious", 8), 8);
    assert_sys(close(file));
    assert_sys(mkdir("folder", 0700));
    assert_sys(symlink("file", "link"));
    assert_sys(mkfifo("fifo", 0600));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        mode_t type = type_of(names[i]);

        assert_error(ferry_listen(&(ferry_listener *){0}, names[i], NULL), -EEXIST, "not a socket");
        assert_int_equal(type_of(names[i]), type);
    }
    assert_error(ferry_connect(&(ferry_chan *){0}, "./file", NULL, PATIENCE), -ENOTSOCK, "socket");
    assert_sys(stat("file", &status));
    assert_int_equal(status.st_size, 8);
}

static int foreign_listener(int type)
{
    struct sockaddr_un address = {AF_UNIX, "foreign"};
    int fd = assert_sys(socket(AF_UNIX, type | SOCK_CLOEXEC, 0));

    assert_sys(bind(fd, (struct sockaddr *)&address, sizeof address));
    assert_sys(listen(fd, 8));
    return fd;
}

TEST(another_programs_socket_is_replaced_only_once_it_is_stale)
{
    static const int types[] = {SOCK_STREAM, SOCK_SEQPACKET};

    for (size_t i = 0; i < COUNT_OF(types); i++) {
        int foreign = foreign_listener(types[i]);
        ferry_listener *listener = NULL;

        assert_error(ferry_listen(&listener, "./foreign", NULL), -EADDRINUSE, "foreign");
        assert_sys(close(foreign));
        assert_ok(ferry_listen(&listener, "./foreign", NULL));
        assert_serves(listener, "./foreign");
        ferry_listener_close(listener);
    }
}

TEST(connecting_to_a_socket_that_never_answers_times_out)
{
    int foreign = foreign_listener(SOCK_SEQPACKET);

    assert_error(ferry_connect(&(ferry_chan *){0}, "./foreign", NULL, BRIEFLY), -ETIMEDOUT, "");
    assert_sys(close(foreign));
}

TEST(a_listener_whose_socket_was_replaced_leaves_its_successor_alone)
{
    ferry_listener *first = test_listen(NULL);

    assert_sys(rename("sockets", "moved"));
    ferry_listener *second = test_listen(NULL);

    ferry_listener_close(first);
    assert_serves(second, test_address());
    ferry_listener_close(second);
}

TEST(a_path_too_long_for_a_socket_is_named)
{
    char name[2 * PATH_MAX] = "";

    memset(name, 'n', 120);
    assert_refused(name, -ENAMETOOLONG, "long");
    memset(name, 'n', sizeof name - 1);
    assert_refused(name, -ENAMETOOLONG, "long");

    name[100] = '\0';
    assert_sys(mkdir(name, 0700));
    assert_sys(setenv("FERRY_DIR", name, 1));
    assert_refused("a-short-name", -ENAMETOOLONG, "long");
}

TEST(an_address_that_names_nothing_is_refused)
{
    assert_refused("", -EINVAL, "address");
    assert_refused("pigeon://loft", -EPROTONOSUPPORT, "pigeon");
    assert_error(ferry_listen(&(ferry_listener *){0}, "./no/such", NULL), -ENOENT, "./no");
}

TEST(a_socket_folder_that_is_private_to_another_user_is_refused)
{
    require_root();
    assert_sys(chown("sockets", 61001, 61001));
    assert_refused("test", -EACCES, "wrong owner");
}

/* A /tmp of its own keeps this away from the user's real folder. */
static void use_the_default_folder(void *unused)
{
    (void)unused;
    assert_sys(mount("tmpfs", "/tmp", "tmpfs", 0, NULL));
    assert_sys(unsetenv("FERRY_DIR"));

    ferry_listener *listener = test_listen(NULL);
    assert_serves(listener, "/tmp/ferry-0/test");
    ferry_listener_close(listener);

    assert_sys(chmod("/tmp/ferry-0", 0777));
    assert_refused("test", -EACCES, "other users can write");
    assert_sys(chown("/tmp/ferry-0", 61001, 61001));
    assert_refused("test", -EACCES, "wrong owner");

    assert_sys(rename("/tmp/ferry-0", "/tmp/elsewhere"));
    assert_sys(symlink("elsewhere", "/tmp/ferry-0"));
    assert_refused("test", -ENOTDIR, "/tmp/ferry-0");
}

TEST(the_default_folder_must_belong_to_its_user)
{
    require_root();
    child_join(child_start_in_namespaces(use_the_default_folder, NULL));
}
