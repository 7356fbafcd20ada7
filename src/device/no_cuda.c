/* In place of cuda.c and cuda_api.c, where the toolkit is missing. With no device to call them on,
 * the other operations are out of reach. */
#include "device/device.h"

static int refuse(struct device *const **devices, unsigned *count)
{
    (void)devices, (void)count;
    return fail_plain(-ENODEV, "ferry was built without the CUDA toolkit; install it and build "
                               "ferry again");
}

const struct driver ferry__cuda = {.start = refuse};
