/* The driver's calls that are not simulated. Each exists, as programs expect, and fails by name. */
#pragma once

struct refused_call {
    const char *name;
    int version; /* that brought it */
    void *function;
};

/* For a name that has no row in entry_points.c. NULL if the headers have no such call. */
const struct refused_call *find_refused_call(const char *name);
