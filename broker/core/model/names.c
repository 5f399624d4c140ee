#include "names.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

const char *const kind_names[] = {
    "", [KIND_BUFFER] = "buffer", [KIND_JOB] = "job", [KIND_RESERVATION] = "reservation", NULL,
};

const char *const outcome_names[] = {
    [OUTCOME_NONE] = "",
    [OUTCOME_RELEASED] = "released",
    [OUTCOME_EXITED] = "exited",
    [OUTCOME_EXPIRED] = "expired",
    [OUTCOME_STOPPED] = "stopped",
    [OUTCOME_LOST] = "lost",
    [OUTCOME_REFUSED] = "refused",
    [OUTCOME_BUSY] = "busy",
    [OUTCOME_TIMED_OUT] = "timed_out",
    [OUTCOME_CANCELLED] = "cancelled",
    [OUTCOME_FAILED] = "failed",
    NULL,
};

const char *const sizing_names[] = {
    "",
    [SIZING_FIRST_RUN] = "first_run",
    [SIZING_LEARNED] = "learned",
    [SIZING_SIMILAR] = "similar",
    NULL,
};

const char *const scope_names[] = {
    "", [SCOPE_DEFAULT] = "default", [SCOPE_USER] = "user", [SCOPE_GROUP] = "group", NULL,
};

const char *const field_names[] = {
    "",
    [FIELD_MEM] = "mem",
    [FIELD_LEASES] = "leases",
    [FIELD_QUEUED] = "queued",
    [FIELD_TIME] = "time",
    [FIELD_WEIGHT] = "weight",
    [FIELD_PRIORITY] = "priority",
    [FIELD_GROUP_MEM] = "group_mem",
    NULL,
};

int value_named(const char *const *names, const char *name)
{
    for (int value = 1; names[value]; value++)
        if (strcmp(names[value], name) == 0)
            return value;
    return 0;
}

bool names_card(const char *text, const struct card_spec *spec)
{
    char index[16];
    snprintf(index, sizeof(index), "%" PRIu32, spec->index);
    return strcmp(text, index) == 0 || strcasecmp(text, spec->uuid) == 0;
}

int card_number_named(const struct ledger *ledger, const char *text)
{
    for (int i = 0; i < ledger->card_count; i++)
        if (names_card(text, &ledger->cards[i].spec))
            return i;
    return NOT_A_CARD;
}
