/* Listening for the errors (Xids) that the driver reports. Each card has a thread that waits. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

#include "driver.h"

struct xid_listener {
    void (*heard)(uint32_t xid, void *context); /* called on the listener's thread */
    void *context;

    bool started, unsupported;
    nvmlEventSet_t events;
    pthread_t thread;
    atomic_bool stopping;
};

/* Does nothing if it listens already. After a failure, call it again. */
void xid_listen(struct xid_listener *listener, nvmlDevice_t device);

void xid_stop_listening(struct xid_listener *listener);
