/* The rules of contexts, plain and virtual memory, and look-ups, within one process. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include "sim.h"

TEST(nothing_works_before_cu_init)
{
    int count;
    FAILS(cuDeviceGetCount(&count), NOT_INITIALIZED);
    FAILS(cuInit(1), INVALID_VALUE);
    OK(cuInit(0));
    OK(cuDeviceGetCount(&count));
    assert_int_equal(count, 2);
}

static void *allocate_in_thread(void *result)
{
    *(CUresult *)result = cuMemAlloc(&(CUdeviceptr){0}, 1);
    return NULL;
}

TEST(a_context_is_current_in_one_thread_only)
{
    pthread_t thread;
    CUresult result;
    assert_int_equal(pthread_create(&thread, NULL, allocate_in_thread, &result), 0);
    pthread_join(thread, NULL);
    FAILS(result, INVALID_CONTEXT);
}

TEST(destroying_a_context_frees_what_it_allocated_and_uncovers_the_one_below)
{
    CUcontext second, current;
    CUdeviceptr pointer;
    OK(cuCtxCreate(&second, NULL, 0, 0));
    OK(cuMemAlloc(&pointer, 100 * MIB));
    assert_allocated(CONTEXT_BYTES + 100 * MIB);
    OK(cuCtxDestroy(second));
    assert_allocated(0);
    OK(cuCtxGetCurrent(&current));
    assert_ptr_equal(current, *state);
    FAILS(cuMemFree(pointer), INVALID_VALUE);
    FAILS(cuCtxPushCurrent(second), INVALID_CONTEXT);
    FAILS(cuCtxDestroy(current), INVALID_CONTEXT);
}

TEST(a_primary_context_lasts_until_its_last_release_or_a_reset)
{
    CUdeviceptr pointer;
    assert_ptr_equal(enter_primary_context(), *state);
    OK(cuDevicePrimaryCtxRelease(0));
    OK(cuMemAlloc(&pointer, PAGE));
    OK(cuDevicePrimaryCtxReset(0));
    assert_int_equal(used_bytes(), 0);
    FAILS(cuMemAlloc(&pointer, PAGE), CONTEXT_IS_DESTROYED);
    FAILS(cuDevicePrimaryCtxRelease(1), INVALID_CONTEXT);
}

TEST(a_full_card_has_no_room_for_a_byte_or_a_context)
{
    size_t free_bytes, total_bytes;
    CUdeviceptr pointer;
    OK(cuMemGetInfo(&free_bytes, &total_bytes));
    assert_int_equal(total_bytes, 4 * GIB);
    assert_int_equal(free_bytes, 4 * GIB - CONTEXT_BYTES - 2 * MIB);
    FAILS(cuMemAlloc(&pointer, SIZE_MAX), OUT_OF_MEMORY);
    FAILS(cuMemAlloc(&pointer, 0), INVALID_VALUE);
    FAILS(cuMemAlloc(&pointer, free_bytes + 1), OUT_OF_MEMORY);
    OK(cuMemAlloc(&pointer, free_bytes));
    FAILS(cuMemAlloc(&pointer, 1), OUT_OF_MEMORY);
    FAILS(cuCtxCreate(&(CUcontext){0}, NULL, 0, 0), OUT_OF_MEMORY);
    FAILS(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 2 * KIB), OUT_OF_MEMORY);
}

TEST(small_blocks_share_a_page_until_the_last_is_freed)
{
    CUdeviceptr first, second, third;
    OK(cuMemAlloc(&first, 1));
    OK(cuMemAlloc(&second, MIB));
    assert_allocated(PAGE);
    OK(cuMemAlloc(&third, MIB + 1));
    assert_allocated(2 * PAGE);
    OK(cuMemFree(third));
    FAILS(cuMemFree(second + 512), INVALID_VALUE);
    OK(cuMemFree(second));
    FAILS(cuMemFree(second), INVALID_VALUE);
    assert_allocated(PAGE);
    OK(cuMemFree(first));
    assert_allocated(0);
}

TEST(random_blocks_never_overlap_and_leave_no_drift)
{
    CUdeviceptr blocks[64] = {0};
    uint32_t random = 1;
    for (int round = 0; round < 10000; round++) {
        random = random * 1664525 + 1013904223;
        uint32_t slot = random >> 26;
        if (blocks[slot]) {
            assert_int_equal(word_at(blocks[slot]), slot);
            OK(cuMemFree(blocks[slot]));
        }
        OK(cuMemAlloc(&blocks[slot], 4 + (random >> 4) % (3 * MIB / 2)));
        OK(cuMemsetD32(blocks[slot], slot, 1));
    }
    for (int slot = 0; slot < 64; slot++)
        OK(cuMemFree(blocks[slot]));
    assert_allocated(0);
}

TEST(pitch_pads_rows)
{
    CUdeviceptr pointer, base;
    size_t pitch, bytes;
    FAILS(cuMemAllocPitch(&pointer, &pitch, 100, 8192, 3), INVALID_VALUE);
    OK(cuMemAllocPitch(&pointer, &pitch, 100, 8192, 4));
    assert_int_equal(pitch, 512);
    OK(cuMemGetAddressRange(&base, &bytes, pointer + MIB));
    assert_int_equal(base, pointer);
    assert_int_equal(bytes, 4 * MIB);
}

TEST(the_host_cannot_read_a_device_pointer)
{
    CUdeviceptr pointer;
    int ends[2];
    OK(cuMemAlloc(&pointer, 8));
    OK(cuMemsetD8(pointer, 1, 8));
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], (void *)pointer, 1), -1);
    assert_int_equal(errno, EFAULT);
    close(ends[0]);
    close(ends[1]);
}

TEST(copies_stay_inside_their_block)
{
    CUdeviceptr pointer;
    char bytes[9] = {0};
    OK(cuMemAlloc(&pointer, 8));
    FAILS(cuMemcpyHtoD(pointer, bytes, 9), INVALID_VALUE);
    FAILS(cuMemcpyDtoH(bytes, pointer + 1, 8), INVALID_VALUE);
    FAILS(cuMemcpyHtoD((CUdeviceptr)bytes, bytes, 1), INVALID_VALUE);
    FAILS(cuMemsetD32(pointer + 2, 0, 1), INVALID_VALUE);
    OK(cuMemsetD16(pointer, 0x6261, 4));
    OK(cuMemcpy((CUdeviceptr)bytes, pointer, 8));
    assert_string_equal(bytes, "abababab");
}

TEST(a_fill_across_pages_touches_only_its_own_bytes)
{
    CUdeviceptr pointer;
    OK(cuMemAlloc(&pointer, 3 * PAGE));
    OK(cuMemsetD32(pointer, 7, 3 * PAGE / 4));
    OK(cuMemsetD8(pointer + 4, 0, 3 * PAGE - 8));
    assert_int_equal(word_at(pointer), 7);
    assert_int_equal(word_at(pointer + 4), 0);
    assert_int_equal(word_at(pointer + PAGE), 0);
    assert_int_equal(word_at(pointer + 3 * PAGE - 4), 7);
}

TEST(a_handle_is_mapped_whole_and_is_charged_while_it_is_mapped)
{
    CUmemGenericAllocationHandle handle, again;
    CUdeviceptr address;
    FAILS(cuMemCreate(&handle, MIB, &exportable, 0), INVALID_VALUE);
    OK(cuMemCreate(&handle, 2 * PAGE, &exportable, 0));
    OK(cuMemAddressReserve(&address, 3 * PAGE, 0, 0, 0));
    FAILS(cuMemMap(address, PAGE, PAGE, handle, 0), NOT_SUPPORTED);
    FAILS(cuMemMap(address, PAGE, 0, handle, 0), NOT_SUPPORTED);
    FAILS(cuMemMap(address + 2 * PAGE, 2 * PAGE, 0, handle, 0), INVALID_VALUE);
    OK(cuMemMap(address, 2 * PAGE, 0, handle, 0));
    FAILS(cuMemMap(address + PAGE, 2 * PAGE, 0, handle, 0), INVALID_VALUE);
    FAILS(cuIpcGetMemHandle(&(CUipcMemHandle){0}, address), INVALID_VALUE);
    FAILS(cuMemFree(address), INVALID_VALUE);

    OK(cuMemRelease(handle));
    FAILS(cuMemRelease(handle), INVALID_VALUE);
    assert_allocated(2 * PAGE);
    OK(cuMemRetainAllocationHandle(&again, (void *)(address + 5)));
    FAILS(cuMemAddressFree(address, 3 * PAGE), INVALID_VALUE);
    FAILS(cuMemUnmap(address, PAGE), INVALID_VALUE);
    OK(cuMemUnmap(address, 2 * PAGE));
    assert_allocated(2 * PAGE);
    OK(cuMemRelease(again));
    OK(cuMemAddressFree(address, 3 * PAGE));
}

TEST(a_copy_across_mappings_needs_access_to_each)
{
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    OK(cuMemAddressReserve(&address, 2 * PAGE, 0, 0, 0));
    for (int i = 0; i < 2; i++) {
        OK(cuMemCreate(&handle, PAGE, &exportable, 0));
        OK(cuMemMap(address + i * PAGE, PAGE, 0, handle, 0));
        OK(cuMemRelease(handle));
    }
    CUdeviceptr seam = address + PAGE - 2;
    uint32_t word = 0x01020304;
    OK(allow(address, PAGE, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
    FAILS(cuMemcpyDtoH(&word, seam, 4), INVALID_VALUE);
    OK(allow(address + PAGE, PAGE, CU_MEM_ACCESS_FLAGS_PROT_READ));
    assert_int_equal(word_at(seam), 0);
    FAILS(cuMemcpyHtoD(seam, &word, 4), INVALID_VALUE);
    OK(allow(address, 2 * PAGE, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
    OK(cuMemcpyHtoD(seam, &word, 4));
    assert_int_equal(word_at(seam), 0x01020304);

    CUcontext other_card;
    OK(cuCtxCreate(&other_card, NULL, 0, 1));
    FAILS(cuMemcpyDtoH(&word, seam, 4), INVALID_VALUE);
    OK(cuCtxDestroy(other_card));
    OK(cuMemUnmap(address, 2 * PAGE));
    OK(cuMemAddressFree(address, 2 * PAGE));
}

TEST(only_a_handle_that_was_made_exportable_can_be_exported)
{
    CUmemAllocationProp properties = exportable;
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_NONE;
    CUmemGenericAllocationHandle handle;
    OK(cuMemCreate(&handle, PAGE, &properties, 0));
    FAILS(cuMemExportToShareableHandle(&(int){0}, handle, exportable.requestedHandleTypes, 0),
          INVALID_VALUE);
    OK(cuMemRelease(handle));
    FAILS(cuMemImportFromShareableHandle(&handle, (void *)STDERR_FILENO,
                                         exportable.requestedHandleTypes),
          INVALID_VALUE);
}

TEST(handles_keep_no_descriptor_open)
{
    static CUmemGenericAllocationHandle handles[1500];
    int before = dup(STDERR_FILENO);
    close(before);
    for (int i = 0; i < 1500; i++)
        OK(cuMemCreate(&handles[i], PAGE, &exportable, 0));
    assert_allocated(1500 * PAGE);
    int after = dup(STDERR_FILENO);
    close(after);
    assert_int_equal(after, before);
    for (int i = 0; i < 1500; i++)
        OK(cuMemRelease(handles[i]));
}

static void assert_finds(const char *name, int version, int flags, const char *symbol)
{
    void *function;
    OK(cuGetProcAddress(name, &function, version, flags, NULL));
    assert_non_null(function);
    assert_ptr_equal(function, dlsym(RTLD_DEFAULT, symbol));
}

TEST(a_look_up_follows_the_version_and_the_flags)
{
    assert_finds("cuMemAlloc", 2000, 0, "cuMemAlloc");
    assert_finds("cuMemAlloc", 3020, 2, "cuMemAlloc_v2");
    assert_finds("cuCtxCreate", 11030, 0, "cuCtxCreate_v2");
    assert_finds("cuCtxCreate", 12040, 0, "cuCtxCreate_v3");
    assert_finds("cuCtxCreate", 13000, 0, "cuCtxCreate_v4");
    assert_finds("cuDevicePrimaryCtxReset", 7000, 0, "cuDevicePrimaryCtxReset");
    assert_finds("cuMemAllocAsync", 11020, 0, "cuMemAllocAsync");
    assert_finds("cuMemAllocAsync", 11020, 2, "cuMemAllocAsync_ptsz");
    assert_finds("cuGetProcAddress", 11030, 0, "cuGetProcAddress");
    assert_finds("cuGetProcAddress", 12000, 0, "cuGetProcAddress_v2");
}

TEST(a_look_up_that_finds_nothing_says_why)
{
    void *function;
    CUdriverProcAddressQueryResult status;
    OK(cuGetProcAddress("cuMemAllocAsync", &function, 11010, 0, &status));
    assert_null(function);
    assert_int_equal(status, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
    OK(cuGetProcAddress("cuMemAlloc_v2", &function, 13000, 0, &status));
    assert_int_equal(status, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    FAILS(cuGetProcAddress("cuInit", &function, CUDA_VERSION + 10, 0, &status), INVALID_VALUE);
    CUresult (*first_form)(const char *, void **, int, cuuint64_t) =
        dlsym(RTLD_DEFAULT, "cuGetProcAddress");
    FAILS(first_form("", &function, 11030, 0), NOT_FOUND);
}

TEST(nvml_sizes_its_list_and_checks_the_version_of_a_struct)
{
    unsigned count = 0;
    nvmlProcessInfo_t row;
    assert_int_equal(nvmlDeviceGetComputeRunningProcesses(nvml_card(), &count, NULL),
                     NVML_ERROR_INSUFFICIENT_SIZE);
    assert_int_equal(count, 1);
    assert_int_equal(nvmlDeviceGetComputeRunningProcesses(nvml_card(), &count, &row), NVML_SUCCESS);
    assert_int_equal(row.pid, getpid());
    assert_int_equal(row.usedGpuMemory, CONTEXT_BYTES);
    assert_int_equal(nvmlDeviceGetGraphicsRunningProcesses(nvml_card(), &count, &row),
                     NVML_SUCCESS);
    assert_int_equal(count, 0);
    assert_int_equal(nvmlDeviceGetMemoryInfo_v2(nvml_card(), &(nvmlMemory_v2_t){0}),
                     NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_works_before_cu_init),
        IN_CONTEXT(a_context_is_current_in_one_thread_only),
        IN_CONTEXT(destroying_a_context_frees_what_it_allocated_and_uncovers_the_one_below),
        IN_CONTEXT(a_primary_context_lasts_until_its_last_release_or_a_reset),
        IN_CONTEXT(a_full_card_has_no_room_for_a_byte_or_a_context),
        IN_CONTEXT(small_blocks_share_a_page_until_the_last_is_freed),
        IN_CONTEXT(random_blocks_never_overlap_and_leave_no_drift),
        IN_CONTEXT(pitch_pads_rows),
        IN_CONTEXT(the_host_cannot_read_a_device_pointer),
        IN_CONTEXT(copies_stay_inside_their_block),
        IN_CONTEXT(a_fill_across_pages_touches_only_its_own_bytes),
        IN_CONTEXT(a_handle_is_mapped_whole_and_is_charged_while_it_is_mapped),
        IN_CONTEXT(a_copy_across_mappings_needs_access_to_each),
        IN_CONTEXT(only_a_handle_that_was_made_exportable_can_be_exported),
        IN_CONTEXT(handles_keep_no_descriptor_open),
        IN_CONTEXT(a_look_up_follows_the_version_and_the_flags),
        IN_CONTEXT(a_look_up_that_finds_nothing_says_why),
        IN_CONTEXT(nvml_sizes_its_list_and_checks_the_version_of_a_struct),
    };
    return nvmlInit() || cmocka_run_group_tests(tests, NULL, NULL);
}
