/* Prints a log's failures, as text or as JSON. */
#pragma once

#include <jansson.h>

#include "findings.h"

void print_findings(const struct findings *findings);

json_t *findings_json(const struct findings *findings);
