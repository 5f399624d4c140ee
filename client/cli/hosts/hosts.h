/* --hosts: the same command on several machines, over the user's own ssh. */
#pragma once

#include <argp.h>

#include "client/cli/output/json.h"
#include "proto/values/problem.h"

struct host {
    char *name; /* as it was given, and safe to print */

    /* After hosts_ask(): a reply, or else the trouble. */
    json_t *reply;
    struct problem trouble; /* safe to print */
    int code;
    bool unsure; /* the command may have run all the same */
};

/* Start from zero. */
struct hosts {
    struct host *items;
    size_t count;
    int64_t timeout_ms;
};

/* --hosts and --timeout, as a child parser or as a command's own. The input is a struct hosts. */
extern const struct argp hosts_argp;
extern const struct argp_option hosts_options[];
error_t parse_hosts_option(int key, char *text, struct argp_state *state);

/*
 * Runs `gpubroker COMMAND --json` on each, with `input` on its stdin. A shell reads `command`
 * there, so it must hold no user's text. A reply must be an object with a list named `list_key`.
 */
void hosts_ask(struct hosts *hosts, const char *command, const char *input, const char *list_key);

/* For each: "host", "error" and "reply". */
json_t *hosts_json(const struct hosts *hosts);

/* Complains of each that gave no reply, frees them all, and returns the exit code. */
int hosts_finish(struct hosts *hosts);

/* Reading a reply, which may hold anything. What is missing or absurd reads as "" or 0. */
const char *reply_text(const json_t *object, const char *key);
int64_t reply_count(const json_t *object, const char *key);
double reply_real(const json_t *object, const char *key);
