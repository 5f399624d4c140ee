#include "spelling.h"

#include <stdbool.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

enum {
    MAX_WORD_BYTES = 31
};

static bool same_letter(const char *a, const char *b)
{
    return strncasecmp(a, b, 1) == 0;
}

/* How many letters must be added, dropped, changed or swapped with a neighbour. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t cost[MAX_WORD_BYTES + 1][MAX_WORD_BYTES + 1];
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            cost[i][j] = MIN(MIN(cost[i - 1][j], cost[i][j - 1]) + 1,
                             cost[i - 1][j - 1] + !same_letter(a + i - 1, b + j - 1));
            if (i > 1 && j > 1 && same_letter(a + i - 1, b + j - 2) &&
                same_letter(a + i - 2, b + j - 1))
                cost[i][j] = MIN(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[a_length][b_length];
}

void suggestion_consider(struct suggestion *suggestion, const char *word)
{
    size_t typed_length = strlen(suggestion->typed);
    size_t word_length = strlen(word);
    if (typed_length > MAX_WORD_BYTES || word_length > MAX_WORD_BYTES)
        return;

    size_t distance = edit_distance(suggestion->typed, typed_length, word, word_length);
    size_t shorter = MIN(typed_length, word_length);
    bool one_begins_other = shorter >= 3 && strncasecmp(suggestion->typed, word, shorter) == 0;
    bool near = one_begins_other || distance <= MAX(word_length, 3) / 3;
    if (near && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = word;
        suggestion->distance = distance;
    }
}
