#include "lock.h"

#include <time.h>

#include "account.h"
#include "slabs.h"

void lock_accounts(void)
{
    pthread_mutex_lock(&accounts_mutex);
    slabs_drop_empty();
}

bool lock_accounts_within(int seconds)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += seconds;
    if (pthread_mutex_timedlock(&accounts_mutex, &deadline) != 0)
        return false;
    slabs_drop_empty();
    return true;
}

void unlock_accounts(void)
{
    pthread_mutex_unlock(&accounts_mutex);
}
