/* "Did you mean": the known word that is nearest to a mistyped one. */
#pragma once

#include <stddef.h>

/* Set `typed`, leave the rest zero, and consider each known word. */
struct suggestion {
    const char *typed;
    const char *best; /* NULL while no word is near enough */
    size_t distance;
};

void suggestion_consider(struct suggestion *suggestion, const char *word);
