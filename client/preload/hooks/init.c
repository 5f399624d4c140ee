/* The hook of cuInit, before which a job's cards are chosen. */
#include "client/preload/account/account.h"
#include "client/preload/driver/driver.h"
#include "visible_devices.h"

CUresult cuInit(unsigned int Flags)
{
    if (!cuda_has_started() && !choose_visible_devices())
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = DRIVER(cuInit, Flags);
    if (result == CUDA_SUCCESS && is_tracking())
        note_cuda_started();
    return result;
}
