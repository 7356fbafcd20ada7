#include "gpu_kernels.h"

#include <ferry/resident.cuh>

static __global__ void empty()
{
}

static __global__ void delay()
{
    for (long long end = clock64() + 200000; clock64() < end;)
        ;
}

static __global__ void resident(ferry_mailbox mailbox)
{
    for (uint64_t word; ferry_mailbox_take(&mailbox, &word);)
        ferry_mailbox_answer(&mailbox, word);
}

static __global__ void watcher(const volatile uint64_t *watched, volatile uint64_t *echo,
                               uint64_t last)
{
    long long give_up = clock64() + 2000000000;

    for (uint64_t seen = 0; seen != last && clock64() < give_up;)
        if (uint64_t word = *watched; word != seen)
            *echo = seen = word;
}

void launch_empty(cudaStream_t stream)
{
    empty<<<1, 1, 0, stream>>>();
}

void launch_delay(cudaStream_t stream)
{
    delay<<<1, 1, 0, stream>>>();
}

void launch_resident(ferry_mailbox mailbox, cudaStream_t stream)
{
    resident<<<1, 1, 0, stream>>>(mailbox);
}

void launch_watcher(const uint64_t *watched, uint64_t *echo, uint64_t last, cudaStream_t stream)
{
    watcher<<<1, 1, 0, stream>>>(watched, echo, last);
}
