/* Whom a policy is for. The broker keeps ids, and names are looked up here, through NSS. */
#pragma once

#include "client/cli/output/json.h"
#include "proto/values/text.h"
#include "proto/wire.h"

PB(Subject) default_subject(void);

/* `name` is that of a user or a group, the id of one that exists, or +ID for any id. */
bool resolve_subject(PB(Scope) scope, const char *name, PB(Subject) *subject,
                     struct problem *problem);

/* USER or @GROUP. */
bool parse_subject(const char *text, PB(Subject) *subject, struct problem *problem);

/* "default", "user alice" or "group lab", safe to print. */
struct shown_text describe_subject(const PB(Subject) *subject);

/* A new object with "scope", "name" and "id". A NULL subject means the built-in default. */
json_t *subject_json(const PB(Subject) *subject);
