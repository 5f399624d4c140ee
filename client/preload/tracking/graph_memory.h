/*
 * Graphs with allocation nodes. They take memory at their upload or launch, from one store for each
 * device, which keeps it until it is trimmed. That store's size is what is charged.
 *
 * These need the lock.
 */
#pragma once

#include "client/preload/account/account.h"

/* Set once a graph with allocation nodes is instantiated. Until then a launch takes no lock. */
extern atomic_bool any_graph_allocates;

/* Starts at 1, and rises whenever a device's graph memory shrinks. */
extern uint64_t graph_memory_epoch;

void graphs_recount(struct account *account);
void graphs_trim(struct account *account);
