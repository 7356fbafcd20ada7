#include "base/process.h"
#include "chan/board.h"
#include "transport/address.h"
#include "transport/shm.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

struct look {
    ferry_sighting_fn *fn;
    void *user;
    int64_t timeout_ns;
};

static const char *kind_of(unsigned purpose)
{
    return purpose == PURPOSE_STREAM ? "stream" : purpose == PURPOSE_WORKER ? "worker" : "channel";
}

/* -EAGAIN: nothing listens there. Any other failure is a sighting of its own. */
static int look_at(const struct look *look, const char *address)
{
    struct deadline deadline = deadline_in(look->timeout_ns);
    struct sighting seen = {.board_fd = -1};
    struct board board = {0};
    int err = ferry__shm_look(&seen, address, &deadline);
    if (err == -EAGAIN || err == -ECONNRESET || err == -ENOTSOCK)
        return -EAGAIN;
    if (!err)
        err = ferry__board_read(&board, seen.board_fd);
    ferry__close(&seen.board_fd);

    char why[ERROR_TEXT_MAX];
    ferry_sighting sighting = {.address = address, .error = err};
    size_t size;
    if (err) {
        snprintf(why, sizeof why, "%s", ferry_error());
        sighting.why = why;
    } else {
        sighting.kind = kind_of(seen.terms.purpose);
        sighting.name = seen.terms.name;
        sighting.pid = seen.pid;
        sighting.time = ferry_now();
        sighting.live = board.header.live;
        sighting.frames = board.header.frames;
        sighting.bytes = board.header.bytes;
        sighting.pool_bytes = board.header.pool_bytes;
        sighting.frame_size = board.header.frame_size;
        if (ferry_layout_size(&board.header.layout, &size) == 0)
            sighting.layout = board.header.layout;
        sighting.peers = board.peers;
        sighting.npeers = board.header.peer_count;
    }
    look->fn(&sighting, look->user);
    free(board.peers);
    return 0;
}

static int may_be_socket(const struct dirent *entry)
{
    return entry->d_type == DT_SOCK || entry->d_type == DT_UNKNOWN;
}

static int by_name(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static int look_at_all(const struct look *look, const struct place *place)
{
    int err = ferry__place_check(place, false);
    if (err)
        return err == -ENOENT ? 0 : err;
    struct dirent **entries;
    int count = scandir(place->folder, &entries, may_be_socket, by_name);
    if (count < 0)
        return fail_errno("cannot list the socket folder %s", place->folder);
    for (int i = 0; i < count; i++) {
        look_at(look, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return 0;
}

int ferry_look(const char *address, ferry_sighting_fn *fn, void *user, int64_t timeout_ns)
{
    struct look look = {fn, user, timeout_ns};
    const struct transport *transport;
    struct place place;
    int err = address ? ferry__transport_for(&transport, address) : 0;
    if (!err)
        err = ferry__place_find(&place, address);
    if (err || !address)
        return err ? err : look_at_all(&look, &place);
    return look_at(&look, address)
               ? fail(-ENOENT, "nothing is listening at %s", place.socket.sun_path)
               : 0;
}
