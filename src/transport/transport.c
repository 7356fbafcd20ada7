#include "transport/transport.h"

#include "base/error.h"
#include "transport/shm.h"

int ferry__transport_for(const struct transport **out, const char *address)
{
    if (!address || !*address)
        return fail_plain(-EINVAL, "the address is empty");
    if (strstr(address, "://"))
        return fail(-EPROTONOSUPPORT,
                    "no transport takes the address \"%s\"; give a name or the "
                    "path of a socket",
                    address);
    *out = &ferry__shm;
    return 0;
}

const char *ferry__purpose_name(unsigned purpose)
{
    switch (purpose) {
    case PURPOSE_CHANNEL:
        return "a channel";
    case PURPOSE_WORKER:
        return "a worker";
    case PURPOSE_STREAM:
        return "a stream";
    default:
        return "something unknown";
    }
}
