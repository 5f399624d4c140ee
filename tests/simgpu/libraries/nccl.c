/* NCCL within one process, as DataParallel uses it. Its collectives are kernels, and do nothing. */
#include "library.h"

EXPORT int ncclCommInitAll(void **communicators, int count, const int *devices)
{
    for (int i = 0; i < count; i++)
        communicators[i] = (void *)ncclCommInitAll;
    return 0;
}
