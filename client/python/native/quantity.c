/* Sizes and times, read as the command line reads them. */
#include <stddef.h>

#include "lease_ref.h"
#include "proto/values/units.h"

/* Returns NULL, or why the text cannot be read. */
EXPORTED const char *read_quantity(const char *text, bool is_time, int64_t *value)
{
    static _Thread_local struct problem problem;
    return (is_time ? parse_duration : parse_size)(text, value, &problem) ? NULL : problem.text;
}
