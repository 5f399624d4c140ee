/* The fields of a policy: their names, and how their values are written. */
#pragma once

#include "client/cli/output/json.h"
#include "proto/values/units.h"
#include "proto/wire.h"

enum field_type {
    TYPE_SIZE,
    TYPE_TIME,
    TYPE_NUMBER,
};

struct field {
    PB(Field) id;
    enum field_type type;
    const char *key;    /* in a file and a table */
    const char *option; /* without its dashes */
    const char *json_key;
    int64_t min, max; /* for a number */
    const char *help;
};

enum {
    FIELD_COUNT = 7
};

/* In the order of their ids, which start at 1. */
extern const struct field fields[FIELD_COUNT];

/* Exits on a field that only a newer broker knows, since an export without it would lose it. */
const struct field *field_by_id(PB(Field) id);

const struct field *field_by_key(const char *key, struct problem *problem);

bool parse_value(const struct field *field, const char *text, int64_t *value,
                 struct problem *problem);

/* "40 GiB", "1d12h" or "unlimited": it parses back to the same value. */
struct unit_text format_value(const struct field *field, int64_t value);

/* A number, or "unlimited". */
json_t *value_json(int64_t value);
