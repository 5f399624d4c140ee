/* The loop's side of the status page, the metrics and the health check. */
#pragma once

#include "address.h"
#include "broker/broker.h"

/* Where `http` is off there is none, and the functions that take one accept NULL. */
struct monitor;

/* The broker need not be assembled before the first monitor_observe(). */
struct monitor *monitor_open(struct broker *broker, struct http_address address,
                             struct problem *problem);
void monitor_close(struct monitor *monitor);

/* Readable when monitor_answer() has work; or -1. */
int monitor_fd(const struct monitor *monitor);

/* In each turn, after the commit and before the changes are cleared. */
void monitor_observe(struct monitor *monitor);
void monitor_answer(struct monitor *monitor);
