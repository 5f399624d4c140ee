/* For the simulator's tests, which run under `gpubroker-sim 1G,4G`. */
#pragma once

#include <cuda.h>
#include <nvml.h>
#include <stdbool.h>

#include "proto/values/units.h"
#include "tests/unit/unit.h"

/* CUDA's device 0 is the larger card, which is NVML's second. */
#define CARD_INDEX 1
#define PAGE (2 * MIB)
#define CONTEXT_BYTES (300 * MIB)

#define OK(call) assert_int_equal(call, CUDA_SUCCESS)
#define FAILS(call, error) assert_int_equal(call, CUDA_ERROR_##error)

static inline nvmlDevice_t nvml_card(void)
{
    nvmlDevice_t card = NULL;
    nvmlDeviceGetHandleByIndex(CARD_INDEX, &card);
    return card;
}

static inline int64_t used_bytes(void)
{
    nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
    assert_int_equal(nvmlDeviceGetMemoryInfo_v2(nvml_card(), &memory), NVML_SUCCESS);
    return (int64_t)memory.used;
}

/* Checks what is in use beside one context. */
#define assert_allocated(bytes) assert_int_equal(used_bytes() - CONTEXT_BYTES, bytes)

static inline CUcontext enter_primary_context(void)
{
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    return context;
}

static inline int set_up_context(void **state)
{
    *state = enter_primary_context();
    return 0;
}

/* Every test must leave the card as it found it. */
static inline int tear_down_context(void **state __attribute__((unused)))
{
    OK(cuCtxSetCurrent(NULL));
    OK(cuDevicePrimaryCtxRelease(0));
    return used_bytes() != 0;
}

#define IN_CONTEXT(test) cmocka_unit_test_setup_teardown(test, set_up_context, tear_down_context)

static const CUmemAllocationProp exportable = {
    .type = CU_MEM_ALLOCATION_TYPE_PINNED,
    .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
    .location.type = CU_MEM_LOCATION_TYPE_DEVICE,
};

static inline CUresult allow(CUdeviceptr address, size_t bytes, CUmemAccess_flags flags)
{
    CUmemAccessDesc access = {.location = exportable.location, .flags = flags};
    return cuMemSetAccess(address, bytes, &access, 1);
}

static inline CUdeviceptr map_writable(CUmemGenericAllocationHandle handle, size_t bytes)
{
    CUdeviceptr address;
    OK(cuMemAddressReserve(&address, bytes, 0, 0, 0));
    OK(cuMemMap(address, bytes, 0, handle, 0));
    OK(allow(address, bytes, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
    return address;
}

static inline uint32_t word_at(CUdeviceptr address)
{
    uint32_t word;
    OK(cuMemcpyDtoH(&word, address, sizeof(word)));
    return word;
}
