/* An output that is written bit by bit. A file has no name until it is whole, so not even SIGKILL
 * leaves a part of it. Calls that return an exit status say what went wrong. */
#ifndef CLI_DRAFT_H
#define CLI_DRAFT_H

#include "output.h"

struct draft {
    const char *path;
    bool replaces;         /* an existing file */
    bool secret;           /* mode 0600 */
    const char *if_exists; /* advice for the user */

    /* Set by draft_open. */
    struct destination to;
    int fd;
};

/* One at a time. */
int draft_open(struct draft *draft);

/* Gives the file its name if `status` is success, and drops it if not. Returns the final status. */
int draft_close(struct draft *draft, int status);

#endif
