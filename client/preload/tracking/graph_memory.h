/*
 * The memory of graphs with allocation nodes. A graph takes it at its upload or launch, from a
 * reserve that each device keeps until it is trimmed. The account is charged for the reserve.
 *
 * The functions need the lock.
 */
#pragma once

#include "client/preload/account/account.h"

/* Set once a graph with allocation nodes is instantiated. Until then a launch takes no lock. */
extern atomic_bool any_graph_allocates;

/* Starts at 1, and rises whenever a device's graph memory shrinks. */
extern uint64_t graph_memory_epoch;

void graph_memory_recount(struct account *account);
void graph_memory_trim(struct account *account);
