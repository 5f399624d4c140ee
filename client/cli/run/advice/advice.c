#include "advice.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/channel/broker_process.h"
#include "client/channel/job_env.h"
#include "client/cli/base/child.h"
#include "client/cli/base/errors.h"
#include "client/job/cards.h"
#include "proto/values/text.h"
#include "shortfall.h"

#define CONTAINER_FLAG "--container"
#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:=@_"

static bool is_printable(unsigned char byte)
{
    return byte >= ' ' && byte <= '~';
}

static bool is_safe_to_show(const char *word)
{
    const char *rest = word;
    while (is_printable(*rest))
        rest++;
    return !*rest || strcmp(escaped(word).text, word) == 0;
}

/* So that a shell reads it back as the same word, and a terminal shows it as text. */
static void put_word(const char *word)
{
    if (*word && !word[strspn(word, PLAIN)]) {
        fprintf(stderr, " %s", word);
        return;
    }
    bool literal = is_safe_to_show(word);
    fputs(literal ? " '" : " $'", stderr);
    for (const unsigned char *byte = (const unsigned char *)word; *byte; byte++) {
        if (literal && *byte == '\'')
            fputs("'\\''", stderr);
        else if (literal || (is_printable(*byte) && *byte != '\'' && *byte != '\\'))
            fputc(*byte, stderr);
        else
            fprintf(stderr, "\\x%02x", *byte);
    }
    fputc('\'', stderr);
}

/* Behind sudo and its kin, neither the caller's PATH nor its other variables are left. */
static void put_self_in_full(const char *socket_path)
{
    char word[PATH_MAX];
    if (strcmp(socket_path, DEFAULT_SOCKET) != 0) {
        snprintf(word, sizeof(word), SOCKET_VARIABLE "=%s", socket_path);
        put_word("env");
        put_word(word);
    }
    put_word(*own_path() ? own_path() : "gpubroker");
}

static void put_run(char *const *options, char *const *command, const char *flag)
{
    put_word("run");
    if (flag)
        put_word(flag);
    for (char *const *word = options; word < command; word++)
        if ((word + 1 < command || strcmp(*word, "--") != 0) && strcmp(*word, CONTAINER_FLAG) != 0)
            put_word(*word);
    put_word("--");
}

static void put_command(const struct escape *escape, char *const *command, bool with_cards)
{
    for (int at = escape->front; command[at]; at++) {
        put_word(command[at]);
        if (with_cards && at + 1 == escape->variables_at)
            fputs(" -e " VISIBLE_VARIABLE " -e CUDA_DEVICE_ORDER -e " OLLAMA_VULKAN_VARIABLE,
                  stderr);
    }
    fputc('\n', stderr);
}

static void put_form(const struct escape *escape, char *const *options, char *const *command,
                     const char *socket_path, bool contained)
{
    fputc(' ', stderr);
    for (int at = 0; at < escape->front; at++)
        put_word(command[at]);
    if (escape->front && !escape->remote)
        put_self_in_full(socket_path);
    else
        put_word("gpubroker");
    put_run(options, command,
            contained             ? CONTAINER_FLAG
            : escape->unreachable ? "--no-preload"
                                  : NULL);
    put_command(escape, command, !contained);
}

int advise(const struct escape *escape, char *const *options, char *const *command,
           const char *socket_path)
{
    complain("%s, and could not use the memory that the broker holds for it.", escape->reason.text);

    if (!command[escape->front]) {
        fputs("Start gpubroker from inside it instead:\n  gpubroker", stderr);
        put_run(options, command, NULL);
        fputs(" COMMAND...\n", stderr);
        return EX_USAGE;
    }

    if (escape->engine) {
        fputs("This brings the library into the container:\n", stderr);
        put_form(escape, options, command, socket_path, true);
    }
    fputs(escape->unreachable ? "This is counted and queued, but neither held nor capped:\n"
                              : "Put it first instead:\n",
          stderr);
    put_form(escape, options, command, socket_path, false);

    if (escape->is_static && !escape->front) {
        fputs("If it only starts other programs, this keeps the protection:\n  gpubroker", stderr);
        put_run(options, command, NULL);
        fputs(" sh -c 'exec \"$@\"' sh", stderr);
        put_command(escape, command, false);
    }
    return EX_USAGE;
}

static bool holds(const char *word, const char *value)
{
    return (uintptr_t)value - (uintptr_t)word <= strlen(word);
}

/* Whether `word` is part of the option whose value is `value`: "--mem" "4G", or "--mem=4G". */
static bool is_part_of(char *const *word, const char *value)
{
    return value && (holds(word[0], value) || word[1] == value);
}

void advise_after_shortfall(struct channel *channel, const PB(Lease) *lease,
                            const struct typed *typed)
{
    char *const *command = typed->command;
    struct remedy remedy = find_remedy(channel, lease, typed->mem && strchr(typed->mem, ','));
    if (!lease->shortfall_reported)
        complain("%s", describe_broker_process(channel).text);
    complain("%s", remedy.cause.text);
    complain("%s%s", lease->shortfall_doubtful ? "if that was the cause, " : "", remedy.next.text);
    if (!*remedy.mem)
        return;

    fputs("  gpubroker run", stderr);
    for (char *const *word = typed->options; word < command; word++) {
        bool replaced = is_part_of(word, typed->mem) || is_part_of(word, typed->max_mem) ||
                        (remedy.other_card && is_part_of(word, typed->device)) ||
                        strcmp(*word, "--exclusive") == 0;
        if (!replaced && (word + 1 < command || strcmp(*word, "--") != 0))
            put_word(*word);
    }
    if (remedy.other_card && typed->device && lease->n_gpus > 1)
        fprintf(stderr, " --gpus %zu", lease->n_gpus);
    fprintf(stderr, " --mem %s%s%s --", remedy.mem, *remedy.max_mem.text ? " --max-mem " : "",
            remedy.max_mem.text);
    put_command(&(struct escape){0}, command, false);
}
