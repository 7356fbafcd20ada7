/* Threads that share a large job with its caller. They start with the first such job. */
#ifndef FERRY_PAGES_CREW_H
#define FERRY_PAGES_CREW_H

#include "pages/backend.h"

#include <pthread.h>

struct crew {
    const struct backend *backend;
    unsigned size;        /* with the caller */
    pthread_mutex_t turn; /* held by the caller whose job it is; guards the next two */
    pthread_t *helpers;
    unsigned started;

    pthread_mutex_t mutex;
    pthread_cond_t wanted, finished;
    struct shift *shift; /* NULL unless there are pages to take */
    unsigned working;
    bool dismissed;
};

/* A size of 0 is a thread for each core. */
void ferry__crew_init(struct crew *crew, const struct backend *backend, unsigned size);

/* Any thread. One that finds the crew busy works alone. */
int ferry__crew_run(struct crew *crew, const struct job *job);

void ferry__crew_dismiss(struct crew *crew);

#endif
