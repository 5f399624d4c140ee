/* Sizes, durations, numbers and lists of cards: what is read is written so that it reads again. */
#include <string.h>

#include "fuzz.h"
#include "proto/values/card_sizes.h"
#include "proto/values/units.h"

static void try_size(const char *text)
{
    struct problem problem = {""};
    int64_t bytes, again;
    if (!parse_size(text, &bytes, &problem)) {
        require_plain_problem(&problem);
        return;
    }
    REQUIRE(bytes >= 0 && bytes <= MAX_BYTES);
    REQUIRE(parse_size(format_size_exact(bytes).text, &again, &problem) && again == bytes);
    REQUIRE(parse_size(format_size(bytes).text, &again, &problem) && again <= bytes);
    REQUIRE(parse_size(format_size_up(bytes).text, &again, &problem) && again >= bytes);
}

static void try_duration(const char *text)
{
    struct problem problem = {""};
    int64_t ms, again;
    if (!parse_duration(text, &ms, &problem)) {
        require_plain_problem(&problem);
        return;
    }
    REQUIRE(ms >= 0 && ms <= MAX_DURATION_MS);
    REQUIRE(parse_duration(format_duration_exact(ms).text, &again, &problem) && again == ms);
    REQUIRE(parse_duration(format_duration(ms).text, &again, &problem));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    REQUIRE(text);
    try_size(text);
    try_duration(text);

    struct problem problem = {""};
    int64_t number;
    if (parse_integer(text, -MAX_PRIORITY, MAX_PRIORITY, &number, &problem))
        REQUIRE(number >= -MAX_PRIORITY && number <= MAX_PRIORITY);
    else
        require_plain_problem(&problem);

    struct card_sizes cards;
    if (parse_card_sizes(text, &cards, &problem))
        REQUIRE(cards.count > 0 && cards.count <= MAX_GPUS);
    else
        require_plain_problem(&problem);
    free(text);
    return 0;
}
