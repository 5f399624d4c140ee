/*
 * The names of the core's enums, as the database and the log spell them. Each list ends with NULL.
 */
#pragma once

#include "model.h"

extern const char *const kind_names[];
extern const char *const outcome_names[];
extern const char *const sizing_names[];
extern const char *const scope_names[];
extern const char *const field_names[];

/* The value with that name, or 0. */
int value_named(const char *const *names, const char *name);

/* Whether `text` is the card's index or its UUID, in any letter case. */
bool names_card(const char *text, const struct card_spec *spec);

/* Or NOT_A_CARD. */
int card_number_named(const struct ledger *ledger, const char *text);
