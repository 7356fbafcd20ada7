/* Launches one kernel, and then asks it questions while it runs. */
#include <err.h>
#include <stdio.h>

#include <ferry/ferry.h>
#include <ferry/resident.cuh>

#define TIMEOUT 10000000000 /* ten seconds */

static __global__ void keep_total(ferry_mailbox mailbox)
{
    int total = 0;

    for (int number; ferry_mailbox_take(&mailbox, &number);)
        ferry_mailbox_answer(&mailbox, total += number);
}

int main()
{
    ferry_resident *kernel;
    int total = 0;

    if (ferry_resident_open(&kernel, NULL))
        errx(1, "%s", ferry_error());
    keep_total<<<1, 1>>>(ferry_resident_mailbox(kernel));
    for (int number = 1; number <= 100; number++)
        if (ferry_resident_call(kernel, &number, sizeof number, &total, sizeof total, TIMEOUT))
            errx(1, "%s", ferry_error());
    if (ferry_resident_close(kernel, TIMEOUT))
        errx(1, "%s", ferry_error());
    printf("the kernel's total is %d\n", total);
    return 0;
}
