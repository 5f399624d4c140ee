/* A single question to the broker, for the commands that have no more to say. */
#pragma once

/*
 * Returns the response, to be freed with pb_free(). If the call fails, this says why and exits with
 * the failure's code.
 */
void *ask(const char *method, const void *request) __attribute__((returns_nonnull));
