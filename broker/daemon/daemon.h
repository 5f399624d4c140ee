#pragma once

#include "config.h"

/* Serves until SIGTERM or SIGINT. Returns the exit code, and sets `problem` if that is not 0. */
int daemon_run(const struct config *config, const struct config_sources *sources,
               struct problem *problem);
