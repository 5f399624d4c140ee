/* Reading CUDA_VISIBLE_DEVICES, and rewriting it to name only the job's cards. */
#pragma once

#include "job.h"

#define VISIBLE_VARIABLE "CUDA_VISIBLE_DEVICES"

struct device_list {
    char text[MAX_GPUS * UUID_TEXT_SIZE];
    int count;
    bool guessed; /* the program's numbers named no leased card, so it got the first cards */
};

/* What CUDA_VISIBLE_DEVICES must be, given what the program has left there (NULL if nothing). */
struct device_list job_visible_devices(const struct job *job, const char *wanted);

/* The same for a program that was never told the cards' own numbers, and so counts from 0. */
struct device_list job_devices_by_position(const struct job *job, const char *wanted);

/* How many cards a lazy job will see once it has its lease, or -1 if that is not known. */
int lazy_job_count_devices(const char *wanted);

/*
 * How many cards a program that knows of no lease counts in the variable. Such a program reads
 * either indices or UUIDs, and stops at the first that the machine lacks.
 */
int count_listed_devices(const char *wanted, int machine_cards);

/* False for a CUDA_VISIBLE_DEVICES that hides every card. */
bool names_a_device(const char *wanted);
