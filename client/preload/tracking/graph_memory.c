#include "graph_memory.h"

#include "client/preload/driver/driver.h"
#include "target.h"

atomic_bool any_graph_allocates;
uint64_t graph_memory_epoch = 1;

static int64_t charged_bytes[MAX_LEASE_GPUS];

void graph_memory_recount(struct account *account)
{
    int64_t *charged = &charged_bytes[account->position];
    cuuint64_t reserved;
    if (!any_graph_allocates ||
        DRIVER_RELAXED(cuDeviceGetGraphMemAttribute, device_of(account),
                       CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &reserved) != CUDA_SUCCESS)
        return;
    graph_memory_epoch += clamp_bytes(reserved) < *charged;
    account_add(account, USE_DEVICE, clamp_bytes(reserved) - *charged);
    *charged = clamp_bytes(reserved);
}

void graph_memory_trim(struct account *account)
{
    if (charged_bytes[account->position])
        DRIVER_RELAXED(cuDeviceGraphMemTrim, device_of(account));
    graph_memory_recount(account);
}
