/* The user's own device pointers. */
#include "gpu.h"

#define SIZE (4 * MIB)

static void check_what_arrives(ferry_chan *chan)
{
    for (ferry_msg msg; ferry_chan_recv(chan, &msg, PATIENCE) == 0;) {
        assert_gpu_pattern(msg.bufs[0], 1);
        put_pattern(msg.bufs[0], 2);
        ferry_chan_release(chan, &msg);
        send_number(chan, 0, 0);
    }
}

/* Wraps a part of the allocation, and has the peer read and write that. */
static ferry_buf *wrap_and_send(ferry_chan *chan, char *allocation, ferry_sharing sharing)
{
    ferry_buf *buf = NULL;

    assert_error(ferry_buf_wrap(&buf, allocation + 1, SIZE, ON_GPU), -ERANGE, "allocation");
    assert_ok(ferry_buf_wrap(&buf, allocation + 3 * MIB + 1, 1000, ON_GPU));
    assert_ptr_equal(pointer_of(buf), allocation + 3 * MIB + 1);
    assert_int_equal(describe_buf(buf).sharing, sharing);
    put_pattern(buf, 1);
    send_buf(chan, buf);
    recv_number(chan);
    assert_gpu_pattern(buf, sharing == FERRY_SHARED ? 2 : 1);
    return buf;
}

static void assert_stale(ferry_chan *chan, ferry_buf *buf)
{
    assert_error(ferry_buf_write(buf, 0, "x", 1), -ESTALE, "freed");
    assert_error(ferry_buf_read(buf, 0, &(char){0}, 1), -ESTALE, "freed");
    assert_error(ferry_cuda_pointer(buf, &(void *){0}), -ESTALE, "freed");
    assert_error(ferry_chan_send_bufs(chan, NULL, 0, &buf, 1, 0, PATIENCE), -ESTALE, "freed");
    ferry_buf_unref(buf);
}

GPU_TEST(plain_memory_is_copied_and_is_stale_once_freed)
{
    peer other = peer_start(check_what_arrives, NULL);
    void *allocation = NULL;

    assert_cuda(cudaMalloc(&allocation, SIZE));
    ferry_buf *buf = wrap_and_send(other.chan, allocation, FERRY_COPIED);

    assert_error(ferry_buf_map(buf, &(void *){0}), -ENOTSUP, "export");
    assert_cuda(cudaFree(allocation));
    assert_cuda(cudaMalloc(&allocation, SIZE)); /* most likely at the same address */
    assert_stale(other.chan, buf);
    peer_finish(other);
}

static void map_exportable(CUdeviceptr address)
{
    CUmemGenericAllocationHandle handle = 0;
    CUmemAllocationProp plan = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemAccessDesc access = {plan.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

    assert_cuda(DRIVER(cuMemCreate)(&handle, SIZE, &plan, 0));
    assert_cuda(DRIVER(cuMemMap)(address, SIZE, 0, handle, 0));
    assert_cuda(DRIVER(cuMemSetAccess)(address, SIZE, &access, 1));
    assert_cuda(DRIVER(cuMemRelease)(handle));
}

GPU_TEST(exportable_memory_is_shared_and_mapped_and_is_stale_once_freed)
{
    peer other = peer_start(check_what_arrives, NULL);
    union {
        CUdeviceptr address;
        char *pointer;
    } start = {0};

    assert_cuda(cudaSetDevice(0));
    assert_cuda(DRIVER(cuMemAddressReserve)(&start.address, 2 * SIZE, 0, 0, 0));
    map_exportable(start.address);
    map_exportable(start.address + SIZE);
    ferry_buf *buf = wrap_and_send(other.chan, start.pointer + SIZE, FERRY_SHARED), *across = NULL;

    assert_ok(ferry_buf_wrap(&across, start.pointer + SIZE - 8, 16, ON_GPU));
    assert_int_equal(describe_buf(across).sharing, FERRY_COPIED);
    assert_pattern(require_window(buf), 1000, 2);

    assert_cuda(DRIVER(cuMemUnmap)(start.address + SIZE, SIZE));
    map_exportable(start.address + SIZE);
    assert_stale(other.chan, buf);
    assert_stale(other.chan, across);
    peer_finish(other);
}

GPU_TEST(a_host_pointer_is_not_taken_for_a_devices)
{
    ferry_buf *buf = NULL;

    assert_error(ferry_buf_wrap(&buf, &buf, 8, ON_GPU), -EINVAL, "not memory on cuda:0");
}
