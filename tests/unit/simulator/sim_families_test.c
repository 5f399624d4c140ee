/* How managed memory, limits, arrays, pools and graphs take memory, and give it back. */
#include "sim.h"

#define STEP (32 * MIB)

static CUstream new_stream(void)
{
    CUstream stream;
    OK(cuStreamCreate(&stream, 0));
    return stream;
}

static CUmemoryPool new_pool(cuuint64_t threshold_bytes)
{
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = exportable.location};
    CUmemoryPool pool;
    OK(cuMemPoolCreate(&pool, &properties));
    OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold_bytes));
    return pool;
}

static cuuint64_t pool_bytes(CUmemoryPool pool, CUmemPool_attribute attribute)
{
    cuuint64_t bytes;
    OK(cuMemPoolGetAttribute(pool, attribute, &bytes));
    return bytes;
}

static CUgraphExec end_and_instantiate(CUstream stream, unsigned long long flags)
{
    CUgraph graph;
    CUgraphExec executable;
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiate(&executable, graph, flags));
    OK(cuGraphDestroy(graph));
    return executable;
}

TEST(managed_and_host_memory_take_nothing_of_the_card)
{
    CUdeviceptr managed;
    void *pinned;
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp on_host = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                   .location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA};
    OK(cuMemAllocManaged(&managed, 8 * GIB, CU_MEM_ATTACH_GLOBAL));
    OK(cuMemAllocHost(&pinned, MIB));
    OK(cuMemCreate(&handle, PAGE, &on_host, 0));
    assert_allocated(0);
    *(uint32_t *)managed = 42;
    assert_int_equal(word_at(managed), 42);
    FAILS(cuMemFree((CUdeviceptr)pinned), INVALID_VALUE);
    FAILS(cuMemHostRegister(pinned, 1, 0), HOST_MEMORY_ALREADY_REGISTERED);
    OK(cuMemFreeHost(pinned));
    OK(cuMemFree(managed));
    OK(cuMemRelease(handle));
}

TEST(a_raised_limit_takes_memory_until_it_is_lowered)
{
    OK(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 108 * MIB));
    assert_allocated(100 * MIB);
    OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 2 * KIB));
    assert_allocated(228 * MIB);
    OK(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 8 * MIB));
    assert_allocated(128 * MIB);
}

TEST(arrays_take_their_padded_size_and_mipmaps_each_level)
{
    CUDA_ARRAY3D_DESCRIPTOR shape = {4096, 4090, 0, CU_AD_FORMAT_FLOAT, 1, 0};
    CUarray array;
    CUmipmappedArray mipmapped;
    OK(cuArray3DCreate(&array, &shape));
    assert_allocated(64 * MIB);
    OK(cuArrayDestroy(array));
    FAILS(cuArrayDestroy(array), INVALID_HANDLE);
    OK(cuMipmappedArrayCreate(&mipmapped, &shape, 3));
    assert_allocated((64 + 16 + 4) * MIB);
    OK(cuMipmappedArrayDestroy(mipmapped));

    shape.Depth = 64;
    FAILS(cuArray3DCreate(&array, &shape), OUT_OF_MEMORY);
    shape.Flags = CUDA_ARRAY3D_DEFERRED_MAPPING;
    OK(cuArray3DCreate(&array, &shape));
    assert_allocated(0);
    shape.NumChannels = 3;
    FAILS(cuArray3DCreate(&array, &shape), INVALID_VALUE);
}

TEST(the_default_pool_gives_freed_memory_back_at_a_synchronize)
{
    CUdeviceptr pointer;
    OK(cuMemAllocAsync(&pointer, STEP + 1, NULL));
    assert_allocated(2 * STEP);
    OK(cuMemFreeAsync(pointer, NULL));
    assert_allocated(2 * STEP);
    OK(cuCtxSynchronize());
    assert_allocated(0);
}

TEST(a_pool_keeps_its_threshold_and_trims_only_frees_that_were_waited_for)
{
    CUmemoryPool pool = new_pool(UINT64_MAX);
    CUdeviceptr pointer;
    OK(cuMemAllocFromPoolAsync(&pointer, 3 * GIB, pool, NULL));
    OK(cuMemFreeAsync(pointer, NULL));
    OK(cuMemAllocFromPoolAsync(&pointer, 3 * GIB + 1, pool, NULL));
    assert_int_equal(pool_bytes(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 3 * GIB + 1);
    FAILS(cuMemAllocFromPoolAsync(&(CUdeviceptr){0}, GIB, pool, NULL), OUT_OF_MEMORY);
    OK(cuMemFreeAsync(pointer, NULL));
    OK(cuMemPoolTrimTo(pool, 0));
    OK(cuStreamSynchronize(NULL));
    assert_int_equal(pool_bytes(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 3 * GIB + STEP);
    OK(cuMemPoolTrimTo(pool, 1));
    assert_allocated(STEP);
    OK(cuMemPoolDestroy(pool));
}

TEST(a_pooled_block_outlasts_its_context_and_its_pool)
{
    CUmemoryPool pool = new_pool(0), current;
    CUcontext second;
    CUdeviceptr pointer;
    OK(cuDeviceSetMemPool(0, pool));
    OK(cuCtxCreate(&second, NULL, 0, 0));
    OK(cuMemAllocAsync(&pointer, 4, NULL));
    OK(cuMemsetD32Async(pointer, 9, 1, NULL));
    OK(cuCtxDestroy(second));
    OK(cuMemPoolDestroy(pool));
    FAILS(cuMemPoolTrimTo(pool, 0), INVALID_VALUE);
    assert_allocated(STEP);
    assert_int_equal(word_at(pointer), 9);
    OK(cuMemFree(pointer));
    OK(cuDeviceGetMemPool(&current, 0));
    FAILS(cuMemPoolDestroy(current), INVALID_VALUE);
}

TEST(a_captured_allocation_takes_its_peak_at_upload_and_keeps_it_until_a_trim)
{
    CUstream stream = new_stream();
    CUdeviceptr result, scratch;
    OK(cuMemAlloc(&result, 4));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (unsigned round = 1; round <= 2; round++) {
        OK(cuMemAllocAsync(&scratch, GIB, stream));
        OK(cuMemsetD32Async(scratch, round, 1, stream));
        OK(cuMemcpyDtoDAsync(result, scratch, 4, stream));
        OK(cuMemFreeAsync(scratch, stream));
    }
    CUgraphExec executable = end_and_instantiate(stream, 0);
    assert_allocated(PAGE);
    assert_int_equal(word_at(result), 0);

    OK(cuGraphUpload(executable, stream));
    assert_allocated(PAGE + GIB);
    OK(cuGraphLaunch(executable, stream));
    assert_int_equal(word_at(result), 2);
    OK(cuGraphExecDestroy(executable));
    cuuint64_t bytes;
    OK(cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes));
    assert_int_equal(bytes, GIB);
    OK(cuDeviceGraphMemTrim(0));
}

TEST(what_a_graph_does_not_free_must_be_freed_before_its_next_launch)
{
    CUstream stream = new_stream();
    CUdeviceptr pointer;
    for (int frees_itself = 0; frees_itself < 2; frees_itself++) {
        OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        OK(cuMemAllocAsync(&pointer, STEP, stream));
        CUgraphExec executable = end_and_instantiate(
            stream, frees_itself ? CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH : 0);
        OK(cuGraphLaunch(executable, stream));
        assert_int_equal(cuGraphLaunch(executable, stream),
                         frees_itself ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
        OK(cuGraphExecDestroy(executable));
        OK(cuDeviceGraphMemTrim(0));
        assert_allocated(STEP);
        OK(cuMemFree(pointer));
        OK(cuDeviceGraphMemTrim(0));
    }
}

TEST(a_graph_that_cannot_fit_fails_only_at_its_launch)
{
    CUgraph graph;
    CUgraphNode node, listed[2];
    CUgraphExec executable;
    CUDA_MEM_ALLOC_NODE_PARAMS params = {
        .poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = exportable.location},
        .bytesize = 5 * GIB,
    };
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphAddMemAllocNode(&node, graph, NULL, 0, &params));
    size_t count = 2;
    OK(cuGraphGetNodes(graph, listed, &count));
    assert_int_equal(count, 1);
    assert_ptr_equal(listed[0], node);
    OK(cuGraphInstantiate(&executable, graph, 0));
    FAILS(cuGraphInstantiate(&(CUgraphExec){0}, graph, 0), NOT_SUPPORTED);
    FAILS(cuGraphLaunch(executable, NULL), OUT_OF_MEMORY);
    OK(cuGraphDestroy(graph));
}

TEST(an_unsafe_call_spoils_a_capture_unless_the_thread_is_relaxed)
{
    CUstream stream = new_stream();
    CUdeviceptr pointer;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    FAILS(cuStreamBeginCapture(NULL, mode), STREAM_CAPTURE_UNSUPPORTED);
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    OK(cuMemAlloc(&pointer, 1));
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    FAILS(cuMemAlloc(&pointer, 1), STREAM_CAPTURE_UNSUPPORTED);
    FAILS(cuMemAllocAsync(&pointer, 1, stream), STREAM_CAPTURE_INVALIDATED);
    FAILS(cuMemAllocAsync(&pointer, 1, NULL), STREAM_CAPTURE_IMPLICIT);
    FAILS(cuStreamEndCapture(stream, &(CUgraph){0}), STREAM_CAPTURE_INVALIDATED);
    OK(cuStreamSynchronize(stream));
}

TEST(stream_zero_is_the_threads_own_in_a_per_thread_call)
{
    CUresult (*allocate)(CUdeviceptr *, size_t, CUstream);
    OK(cuGetProcAddress("cuMemAllocAsync", (void **)&allocate, CUDA_VERSION,
                        CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL));
    OK(cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(allocate(&(CUdeviceptr){0}, GIB, NULL));
    assert_allocated(0);
    FAILS(cuCtxSynchronize(), STREAM_CAPTURE_UNSUPPORTED);
}

TEST(a_kernel_runs_only_in_the_context_that_loaded_it)
{
    CUmodule module;
    CUfunction kernel;
    CUcontext second;
    OK(cuModuleLoadData(&module, "image"));
    OK(cuModuleGetFunction(&kernel, module, "kernel"));
    OK(cuLaunchKernel(kernel, 1, 1, 1, 32, 32, 1, 0, NULL, NULL, NULL));
    FAILS(cuLaunchKernel(kernel, 1, 1, 1, 32, 32, 2, 0, NULL, NULL, NULL), INVALID_VALUE);
    OK(cuCtxCreate(&second, NULL, 0, 0));
    FAILS(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL), INVALID_HANDLE);
    OK(cuCtxDestroy(second));
}

TEST(an_event_has_a_time_only_once_it_is_recorded)
{
    CUevent event;
    float ms = 1;
    OK(cuEventCreate(&event, 0));
    FAILS(cuEventElapsedTime(&ms, event, event), INVALID_HANDLE);
    OK(cuEventRecord(event, new_stream()));
    OK(cuEventSynchronize(event));
    OK(cuEventElapsedTime(&ms, event, event));
    assert_true(ms == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_CONTEXT(managed_and_host_memory_take_nothing_of_the_card),
        IN_CONTEXT(a_raised_limit_takes_memory_until_it_is_lowered),
        IN_CONTEXT(arrays_take_their_padded_size_and_mipmaps_each_level),
        IN_CONTEXT(the_default_pool_gives_freed_memory_back_at_a_synchronize),
        IN_CONTEXT(a_pool_keeps_its_threshold_and_trims_only_frees_that_were_waited_for),
        IN_CONTEXT(a_pooled_block_outlasts_its_context_and_its_pool),
        IN_CONTEXT(a_captured_allocation_takes_its_peak_at_upload_and_keeps_it_until_a_trim),
        IN_CONTEXT(what_a_graph_does_not_free_must_be_freed_before_its_next_launch),
        IN_CONTEXT(a_graph_that_cannot_fit_fails_only_at_its_launch),
        IN_CONTEXT(an_unsafe_call_spoils_a_capture_unless_the_thread_is_relaxed),
        IN_CONTEXT(stream_zero_is_the_threads_own_in_a_per_thread_call),
        IN_CONTEXT(a_kernel_runs_only_in_the_context_that_loaded_it),
        IN_CONTEXT(an_event_has_a_time_only_once_it_is_recorded),
    };
    return nvmlInit() || cmocka_run_group_tests(tests, NULL, NULL);
}
