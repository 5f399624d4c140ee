/* Bringing a job's lease into the container that its command starts. */
#pragma once

#include <limits.h>

#include "bypass.h"
#include "client/channel/channel.h"

/* What the container must be given, as paths on the host. */
struct baggage {
    char socket_folder[PATH_MAX], preload_library[PATH_MAX], protobuf_library[PATH_MAX];
};

/* Before the wait. Fails if an engine could not be told of one of the paths. */
bool pack_baggage(const char *socket_path, struct baggage *baggage, struct failure *failure);

/*
 * After export_lease(). Returns the command with the engine's options added, to be freed with
 * free_command(), and sets the variables that Apptainer reads instead of options.
 */
char **containerise(char *const *command, const struct escape *escape,
                    const struct baggage *baggage);
void free_command(char **command);
