/*
 * The keys under which the broker keeps a job's estimate. They are hashes, since arguments can hold
 * secrets.
 */
#pragma once

#include <sha2.h>

struct estimate_keys {
    char exact[SHA256_DIGEST_STRING_LENGTH];   /* the name, or else the folder and the command */
    char similar[SHA256_DIGEST_STRING_LENGTH]; /* the folder, the program and its script */
};

/* `name` is empty if the job has none. */
struct estimate_keys hash_estimate_keys(const char *name, char *const *command);
