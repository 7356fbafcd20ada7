/* Buffers made from dma-bufs, which need a kernel that lets users make one. */
#include "chan/peers.h"

#include <fcntl.h>
#include <linux/dma-heap.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#define SIZE (256 * KIB)

static int from_heap(int heap)
{
    struct dma_heap_allocation_data request = {.len = SIZE, .fd_flags = O_RDWR | O_CLOEXEC};

    assert_sys(ioctl(heap, DMA_HEAP_IOCTL_ALLOC, &request));
    return (int)request.fd;
}

static int from_udmabuf(int device)
{
    int memfd = pattern_memfd(SIZE, 0, MFD_ALLOW_SEALING);
    struct udmabuf_create request = {.memfd = memfd, .flags = UDMABUF_FLAGS_CLOEXEC, .size = SIZE};

    assert_sys(fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK));
    int fd = assert_sys(ioctl(device, UDMABUF_CREATE, &request));

    assert_sys(close(memfd));
    return fd;
}

static void answer_in_place(ferry_chan *chan)
{
    ferry_buf *buf = recv_buf(chan);

    assert_buf(buf, SIZE, 1);
    pattern_fill(ferry_buf_data(buf), SIZE, 2);
    ferry_buf_unref(buf);
}

static void share_a_dmabuf(const char *device_path, int (*allocate)(int device))
{
    int device = open(device_path, O_RDWR | O_CLOEXEC);

    if (device < 0)
        skip_because("this kernel does not offer the device to this user");
    peer other = peer_start(answer_in_place, NULL);
    ferry_buf *buf = buf_adopting(allocate(device), NULL);

    assert_int_equal(describe_buf(buf).sharing, FERRY_SHARED);
    assert_error(ferry_buf_seal(buf), -ENOTSUP, "");
    pattern_fill(ferry_buf_data(buf), SIZE, 1);
    send_buf(other.chan, buf);
    peer_finish(other);
    assert_buf(buf, SIZE, 2);
    ferry_buf_unref(buf);
    assert_sys(close(device));
}

TEST(a_dmabuf_from_the_system_heap_is_shared)
{
    share_a_dmabuf("/dev/dma_heap/system", from_heap);
}

TEST(a_dmabuf_from_udmabuf_is_shared)
{
    share_a_dmabuf("/dev/udmabuf", from_udmabuf);
}
