/* A single question to the broker, for the commands that have no more to say. */
#pragma once

#include <stdint.h>

/*
 * Returns the response, to be freed with pb_free(). If the call fails, this says why and exits with
 * the failure's code.
 */
void *ask(const char *method, const void *request) __attribute__((returns_nonnull));

/* The caller as the broker knows it. In a container's user namespace that is not geteuid(). */
uint32_t own_uid(void);
