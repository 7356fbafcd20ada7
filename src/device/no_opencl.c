/* In place of opencl.c, where its headers are missing. */
#include "device/device.h"

static int refuse(struct device *const **devices, unsigned *count)
{
    (void)devices, (void)count;
    return fail_plain(-ENODEV, "ferry was built without OpenCL's headers; install opencl-c-headers "
                               "and build it again");
}

const struct driver ferry__opencl = {.start = refuse};
