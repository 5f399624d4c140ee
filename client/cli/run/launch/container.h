/* --container: passing a job's lease into the container that its command starts. */
#pragma once

#include <limits.h>

#include "bypass.h"
#include "client/channel/channel.h"

/* The host's paths that must be mounted in the container. */
struct container_mounts {
    char socket_folder[PATH_MAX], preload_library[PATH_MAX], protobuf_library[PATH_MAX];
};

/* Fails if a path cannot be written in an engine's options. */
bool find_container_mounts(const char *socket_path, struct container_mounts *mounts,
                           struct failure *failure);

/*
 * Call after export_lease(). Returns the command with the engine's options added, to be freed with
 * free_command(). For Apptainer, it sets environment variables instead of adding options.
 */
char **add_container_options(char *const *command, const struct bypass *bypass,
                             const struct container_mounts *mounts);
void free_command(char **command);
