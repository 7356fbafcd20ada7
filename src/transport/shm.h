/* Shared memory: a Unix socket carries descriptors and knocks, and a memfd everything else. */
#ifndef FERRY_TRANSPORT_SHM_H
#define FERRY_TRANSPORT_SHM_H

#include "transport/transport.h"

extern const struct transport ferry__shm;

/* For ends that meet over a socket pair instead of an address. Each takes its socket, even if it
 * fails. Greeting is the connector's part; it gives up once `process_fd`, unless -1,
 * is readable. */
int ferry__shm_pair(int sockets[2]);
int ferry__shm_greet(struct link **out, int socket, int process_fd, const struct terms *terms,
                     size_t memory_size, struct deadline *deadline);
int ferry__shm_welcome(struct link **out, int socket, const struct terms *terms,
                       struct deadline *deadline);

struct sighting {
    struct terms terms;
    int32_t pid;
    int board_fd; /* the caller's, or -1 */
};

/* Asks what listens at an address, without its owner's code seeing anything. */
int ferry__shm_look(struct sighting *out, const char *address, struct deadline *deadline);

#endif
