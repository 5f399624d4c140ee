/* Devices, and the context that a thread's calls go to. */
#include <pthread.h>

#include "call.h"
#include "proto/contract.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(CUcontext) primaries[MAX_GPUS];
static _Thread_local int chosen_device;

int primary_context(int device, CUcontext *context)
{
    if (device < 0 || device >= MAX_GPUS)
        return cudaErrorInvalidDevice;
    if ((*context = primaries[device]))
        return cudaSuccess;

    pthread_mutex_lock(&lock);
    *context = primaries[device];
    int result = *context ? cudaSuccess : DRIVER(cuDevicePrimaryCtxRetain, context, device);
    if (!result)
        primaries[device] = *context;
    pthread_mutex_unlock(&lock);
    return result;
}

static int set_device(int device)
{
    CUcontext context;
    int result = primary_context(device, &context) ?: DRIVER(cuCtxSetCurrent, context);
    if (!result)
        chosen_device = device;
    return result;
}

/* A context that the program has made current through the driver comes first. */
static int current_device(void)
{
    int device;
    return DRIVER(cuCtxGetDevice, &device) ? chosen_device : device;
}

int need_context(void)
{
    int device;
    return need_init() ?: DRIVER(cuCtxGetDevice, &device) ? set_device(chosen_device) : cudaSuccess;
}

static int reset_device(int device)
{
    primaries[device] = NULL;
    chosen_device = device;
    return DRIVER(cuDevicePrimaryCtxReset, device);
}

static int count_devices(int *count)
{
    return ANSWER(count, 0) ?: need_init() ?: DRIVER(cuDeviceGetCount, count);
}

cudaError_t cudaGetDeviceCount(int *count)
{
    return remember(count_devices(count));
}

RUNTIME_CALL(init, cudaSetDevice, (int device), set_device(device))
RUNTIME_CALL(init, cudaGetDevice, (int *device), ANSWER(device, current_device()))
RUNTIME_CALL(init, cudaDeviceReset, (void), reset_device(current_device()))
RUNTIME_CALL(init, cudaSetDeviceFlags, (unsigned flags),
             DRIVER(cuDevicePrimaryCtxSetFlags, current_device(), flags))
RUNTIME_CALL(init, cudaDeviceGetAttribute, (int *value, enum cudaDeviceAttr attribute, int device),
             DRIVER(cuDeviceGetAttribute, value, (CUdevice_attribute)attribute, device))
RUNTIME_CALL(init, cudaDeviceGetPCIBusId, (char *address, int length, int device),
             DRIVER(cuDeviceGetPCIBusId, address, length, device))
RUNTIME_CALL(init, cudaDeviceCanAccessPeer, (int *can, int device, int peer),
             DRIVER(cuDeviceCanAccessPeer, can, device, peer))
RUNTIME_CALL(context, cudaDeviceSynchronize, (void), DRIVER(cuCtxSynchronize))
RUNTIME_CALL(context, cudaDeviceGetLimit, (size_t * value, enum cudaLimit limit),
             DRIVER(cuCtxGetLimit, value, (CUlimit)limit))
RUNTIME_CALL(context, cudaDeviceSetLimit, (enum cudaLimit limit, size_t value),
             DRIVER(cuCtxSetLimit, (CUlimit)limit, value))

/* The rest are for features that the simulated cards lack. */
#define PROPERTIES(X)                                                   \
    X(canMapHostMemory, CAN_MAP_HOST_MEMORY)                            \
    X(concurrentManagedAccess, CONCURRENT_MANAGED_ACCESS)               \
    X(gpuDirectRDMASupported, GPU_DIRECT_RDMA_SUPPORTED)                \
    X(hostRegisterSupported, HOST_REGISTER_SUPPORTED)                   \
    X(ipcEventSupported, IPC_EVENT_SUPPORTED)                           \
    X(l2CacheSize, L2_CACHE_SIZE)                                       \
    X(major, COMPUTE_CAPABILITY_MAJOR)                                  \
    X(managedMemory, MANAGED_MEMORY)                                    \
    X(maxBlocksPerMultiProcessor, MAX_BLOCKS_PER_MULTIPROCESSOR)        \
    X(maxGridSize[0], MAX_GRID_DIM_X)                                   \
    X(maxGridSize[1], MAX_GRID_DIM_Y)                                   \
    X(maxGridSize[2], MAX_GRID_DIM_Z)                                   \
    X(maxThreadsDim[0], MAX_BLOCK_DIM_X)                                \
    X(maxThreadsDim[1], MAX_BLOCK_DIM_Y)                                \
    X(maxThreadsDim[2], MAX_BLOCK_DIM_Z)                                \
    X(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK)                        \
    X(maxThreadsPerMultiProcessor, MAX_THREADS_PER_MULTIPROCESSOR)      \
    X(memPitch, MAX_PITCH)                                              \
    X(memoryBusWidth, GLOBAL_MEMORY_BUS_WIDTH)                          \
    X(memoryPoolsSupported, MEMORY_POOLS_SUPPORTED)                     \
    X(minor, COMPUTE_CAPABILITY_MINOR)                                  \
    X(multiProcessorCount, MULTIPROCESSOR_COUNT)                        \
    X(pciBusID, PCI_BUS_ID)                                             \
    X(regsPerBlock, MAX_REGISTERS_PER_BLOCK)                            \
    X(regsPerMultiprocessor, MAX_REGISTERS_PER_MULTIPROCESSOR)          \
    X(reservedSharedMemPerBlock, RESERVED_SHARED_MEMORY_PER_BLOCK)      \
    X(sharedMemPerBlock, MAX_SHARED_MEMORY_PER_BLOCK)                   \
    X(sharedMemPerBlockOptin, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)        \
    X(sharedMemPerMultiprocessor, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) \
    X(streamPrioritiesSupported, STREAM_PRIORITIES_SUPPORTED)           \
    X(textureAlignment, TEXTURE_ALIGNMENT)                              \
    X(texturePitchAlignment, TEXTURE_PITCH_ALIGNMENT)                   \
    X(totalConstMem, TOTAL_CONSTANT_MEMORY)                             \
    X(unifiedAddressing, UNIFIED_ADDRESSING)                            \
    X(warpSize, WARP_SIZE)

static int read_properties(struct cudaDeviceProp *properties, int device)
{
    int value = 0;
    int result = ANSWER(properties, (struct cudaDeviceProp){0});
    if (result)
        return result;
#define READ(field, attribute)                                                                   \
    result =                                                                                     \
        result ?: DRIVER(cuDeviceGetAttribute, &value, CU_DEVICE_ATTRIBUTE_##attribute, device); \
    properties->field = value;
    PROPERTIES(READ)
    result = result ?: DRIVER(cuDeviceGetName, properties->name, sizeof(properties->name), device);
    result = result ?: DRIVER(cuDeviceGetUuid, &properties->uuid, device);
    return result ?: DRIVER(cuDeviceTotalMem, &properties->totalGlobalMem, device);
}

RUNTIME_CALL(init, cudaGetDeviceProperties, (struct cudaDeviceProp * properties, int device),
             read_properties(properties, device))
