/* A client's side of the service. A batch is one ordinary call, on the client's own buffers. */
#ifndef FERRY_PAGES_SERVICE_H
#define FERRY_PAGES_SERVICE_H

#include "pages/job.h"

struct service {
    ferry_worker *worker;
    ferry_queue *queue;
    ferry_fn fn;
};

/* The service writes `failures`, so a call stays where it is until it has ended. */
struct service_call {
    ferry_event *event;
    int64_t failures;
};

/* Leaves `service` zeroed if it fails. */
int ferry__service_connect(struct service *service, const char *address, int64_t timeout_ns);
void ferry__service_close(struct service *service);

/* -ENOTSUP unless the service can map all that the plan uses. */
int ferry__service_check(const struct plan *plan);

int ferry__service_begin(struct service *service, const struct plan *plan,
                         struct service_call *call);
int ferry__service_end(const struct plan *plan, struct service_call *call);

#endif
