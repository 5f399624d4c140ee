/* --hosts: the same command on several machines, over the user's own ssh. */
#pragma once

#include "client/cli/base/arguments.h"
#include "client/cli/output/json.h"
#include "proto/values/problem.h"

struct host {
    char *name; /* as it was given, and safe to print */

    /* hosts_run() sets either `reply` or `error`. */
    json_t *reply;
    struct problem error; /* safe to print */
    int code;
    bool may_have_run; /* there is no reply, but the command may have run */
};

/* Initialise with zeros. */
struct hosts {
    struct host *items;
    size_t count;
    int64_t timeout_ms;
    size_t reply_count; /* set by hosts_run() */
};

/* --hosts and --timeout. Call check_hosts_options() after parsing. */
void add_hosts_options(struct parser *parser, struct hosts *hosts);
void check_hosts_options(const struct hosts *hosts);

/*
 * Runs `gpubroker COMMAND --json` on each host, with `input` on its stdin. A remote shell parses
 * `command`, so it must hold no user's text. A reply must be an object with an array `list_key`.
 */
void hosts_run(struct hosts *hosts, const char *command, const char *input, const char *list_key);

/* An array of objects with "host", "error" and "reply". */
json_t *hosts_json(const struct hosts *hosts);

/* Prints the error of each host that gave no reply, frees the hosts, and returns the exit code. */
int hosts_finish(struct hosts *hosts);

/* A reply may hold anything. A member that is missing or out of range reads as "" or 0. */
const char *reply_text(const json_t *object, const char *key);
int64_t reply_integer(const json_t *object, const char *key);
double reply_real(const json_t *object, const char *key);
