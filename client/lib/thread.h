/* Keeping pthread_cancel out of the library's calls. */
#pragma once

#include <pthread.h>

/* A cancelled thread would leak its locks and leases. Returns the state to restore. */
static inline int defer_thread_cancellation(void)
{
    int before;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
    return before;
}
