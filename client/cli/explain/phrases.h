/* What frameworks print when memory runs out. */
#pragma once

#include "match.h"
#include "oom.h"

enum role {
    OPENS,    /* starts a new failure */
    RESTATES, /* like OPENS, but continues a failure that the allocator has just reported */
    DETAILS,  /* adds to the current failure, if that has the same source */
    RETRACTS, /* the current failure from this source was only a warning */
    PINS,     /* a CUDA error close by came from pinning the host's memory */
};

/* Phrases may overlap, so the phrase for an optional part of a message repeats the word before. */
struct phrase {
    const struct source *source;
    enum role role;
    const char *pattern;             /* as in match.h, and starting with four plain characters */
    enum figure figures[MAX_VALUES]; /* the meaning of each value in the pattern */
    enum oom_cause cause;            /* if the words alone give the cause */
};

/* Ends with a phrase whose pattern is NULL. */
extern const struct phrase phrases[];

extern const struct source allocator_source, cuda_source, broker_source, pinned_source;
