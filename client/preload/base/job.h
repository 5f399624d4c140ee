/* The job that this process belongs to, as its environment describes it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/contract.h"
#include "proto/values/problem.h"

#define VISIBLE_VARIABLE "CUDA_VISIBLE_DEVICES"

struct job_gpu {
    int index;
    char uuid[UUID_TEXT_SIZE];
    int64_t bytes;
    int64_t max_bytes; /* 0 if the job may not grow */
};

struct job {
    uint64_t lease_id;
    int64_t max_pause_ms;
    _Atomic int gpu_count; /* 0 outside a job, and in a lazy one until it has its lease */
    struct job_gpu gpus[MAX_LEASE_GPUS];
};

/* On failure the job has no cards. */
bool job_from_environment(struct job *job, struct problem *problem);

struct device_list {
    char text[MAX_GPUS * UUID_TEXT_SIZE];
    int count;
    bool guessed; /* the program's numbers meant nothing here, and it got the first cards */
};

/* What CUDA_VISIBLE_DEVICES must be, given what the program has left there (NULL if nothing). */
struct device_list job_visible_devices(const struct job *job, const char *wanted);

/* The same for a program that was never told the cards' own numbers, and so counts from 0. */
struct device_list job_devices_by_position(const struct job *job, const char *wanted);

/* How many cards that will be in a lazy job that has no lease yet, or -1 if it is not known. */
int lazy_job_count_devices(const char *wanted);

/*
 * How many cards the variable names to a program that knows of no lease. It reads either indices or
 * UUIDs, and stops at the first that the machine lacks.
 */
int count_listed_devices(const char *wanted, int machine_cards);

/* False for a CUDA_VISIBLE_DEVICES that hides every card. */
bool names_a_device(const char *wanted);
