/* From an address to a Unix socket's path. */
#ifndef FERRY_TRANSPORT_ADDRESS_H
#define FERRY_TRANSPORT_ADDRESS_H

#include <limits.h>
#include <stdbool.h>
#include <sys/un.h>

struct place {
    struct sockaddr_un socket;
    char folder[PATH_MAX];
    bool in_socket_folder;  /* the address was a name */
    bool folder_is_private; /* and the folder is the default one */
};

/* Touches no file. With `address` NULL it finds only the socket folder. */
int ferry__place_find(struct place *place, const char *address);

/* Checks who owns the socket folder, and for a listener makes it first. -ENOENT: it is missing. */
int ferry__place_check(const struct place *place, bool listening);

#endif
