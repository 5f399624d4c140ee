/* Taking new settings on SIGHUP. */
#pragma once

#include "broker/broker.h"
#include "config.h"

/* What the daemon started with. */
struct startup {
    const struct config_sources *sources;
    const struct config *config;
    struct found_card cards[MAX_GPUS]; /* all of the machine's, managed or not */
    int card_count;
};

/* Takes all that can change in a running daemon, or nothing if any setting is bad, and says so. */
void reload(struct broker *broker, const struct startup *startup);
