/* One call to the broker on a connection of its own. */
#pragma once

/* Returns the reply, for pb_free(). If the call fails, this prints why and exits. */
void *call_broker(const char *method, const void *request) __attribute__((returns_nonnull));
