#include "transport/address.h"

#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

int ferry__place_find(struct place *place, const char *address)
{
    const char *slash = address ? strrchr(address, '/') : NULL;
    const char *chosen = secure_getenv("FERRY_DIR");
    const char *name = slash ? slash + 1 : address;
    place->in_socket_folder = !slash;
    place->folder_is_private = !slash && !(chosen && *chosen);
    if (slash)
        snprintf(place->folder, sizeof place->folder, "%.*s", (int)(slash - address), address);
    else if (place->folder_is_private)
        snprintf(place->folder, sizeof place->folder, "/tmp/ferry-%u", geteuid());
    else
        snprintf(place->folder, sizeof place->folder, "%s", chosen);
    if (!address)
        return 0;
    if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return fail(-EINVAL, "the address \"%s\" names a folder, not a socket", address);

    place->socket = (struct sockaddr_un){.sun_family = AF_UNIX};
    size_t most = sizeof place->socket.sun_path - 1;
    size_t len = snprintf(place->socket.sun_path, most + 1, "%s/%s", place->folder, name);
    if (len > most)
        return fail(-ENAMETOOLONG,
                    "the path is too long for a socket (%zu bytes, and the most is "
                    "%zu); use a shorter name or folder: %.300s/%.300s",
                    len, most, place->folder, name);
    if (!*place->folder)
        memcpy(place->folder, "/", 2);
    return 0;
}

int ferry__place_check(const struct place *place, bool listening)
{
    const char *folder = place->folder;
    if (!place->in_socket_folder)
        return 0;
    if (listening && mkdir(folder, 0700) && errno != EEXIST)
        return fail_errno("cannot make the socket folder %s", folder);
    struct stat status;
    if (place->folder_is_private ? lstat(folder, &status) : stat(folder, &status))
        return fail_errno("cannot use the socket folder %s", folder);
    if (!S_ISDIR(status.st_mode))
        return fail(-ENOTDIR, "the socket folder %s is not a folder; remove it or set FERRY_DIR",
                    folder);

    /* $FERRY_DIR may be another user's, if its mode shows that it is meant to be shared. */
    mode_t shared = listening ? S_IWGRP | S_IWOTH : S_IXGRP | S_IXOTH;
    bool lent = !place->folder_is_private && (status.st_uid == 0 || (status.st_mode & shared));
    if (status.st_uid != geteuid() && !lent)
        return fail(-EACCES,
                    "the socket folder %s has the wrong owner: it belongs to user %u, and "
                    "this is user %u; remove it or set FERRY_DIR to another",
                    folder, status.st_uid, geteuid());
    if (place->folder_is_private && (status.st_mode & (S_IWGRP | S_IWOTH)))
        return fail(-EACCES, "other users can write to the socket folder %s; chmod it to 700",
                    folder);
    return 0;
}
