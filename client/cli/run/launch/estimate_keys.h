/* What the broker remembers a job's peak by. Only hashes leave here: arguments can hold secrets. */
#pragma once

#include <sha2.h>

struct keys {
    char exact[SHA256_DIGEST_STRING_LENGTH];   /* the name, or else the folder and the command */
    char similar[SHA256_DIGEST_STRING_LENGTH]; /* the folder, the program and its script */
};

/* `name` is empty if the job has none. */
struct keys keys_of(const char *name, char *const *command);
