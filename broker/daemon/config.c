#include "config.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "proto/files/inifile.h"
#include "proto/values/spelling.h"
#include "proto/values/text.h"

#define COUNT(array) (sizeof(array) / sizeof(*(array)))

/* Where a value goes. `card` is `every_card` unless one card was named. */
struct target {
    struct config *config;
    struct card_settings *card;
};

typedef bool read_fn(struct target target, const char *value, struct problem *problem);

static bool copy_text(char *field, size_t most_bytes, const char *value, struct problem *problem)
{
    if (!*value)
        return problem_set(problem, "the value is empty: give one, or leave the setting out");
    if (strlen(value) > most_bytes)
        return problem_set(problem, "%s is too long: shorten it to %zu bytes", quoted(value).text,
                           most_bytes);
    memcpy(field, value, strlen(value) + 1);
    return true;
}

static bool read_socket(struct target target, const char *value, struct problem *problem)
{
    return copy_text(target.config->socket, MAX_SOCKET_PATH, value, problem);
}

static bool read_state(struct target target, const char *value, struct problem *problem)
{
    return copy_text(target.config->state, PATH_MAX / 2, value, problem);
}

static bool read_admin_group(struct target target, const char *value, struct problem *problem)
{
    char *group = target.config->admin_group;
    *group = '\0';
    return !*value || strcasecmp(value, "none") == 0 ||
           copy_text(group, sizeof(target.config->admin_group) - 1, value + (*value == '@'),
                     problem);
}

static bool read_http(struct target target, const char *value, struct problem *problem)
{
    return http_address_parse(value, &target.config->http, problem);
}

static bool read_own(struct target target, const char *value, struct problem *problem)
{
    return parse_choice(value, "leased|all", &target.card->own_all, problem);
}

static bool read_headroom(struct target target, const char *value, struct problem *problem)
{
    return parse_size(value, &target.card->headroom_bytes, problem);
}

static bool read_handles(struct target target, const char *value, struct problem *problem)
{
    int64_t chosen = 0;
    bool ok = parse_choice(value, "auto|fd|ipc", &chosen, problem);
    target.config->handles = (enum handles)chosen;
    return ok;
}

static bool read_placement(struct target target, const char *value, struct problem *problem)
{
    int64_t chosen = 0;
    bool ok = parse_choice(value, "spread|pack", &chosen, problem);
    target.config->core.pack = chosen;
    return ok;
}

static bool read_end_over_lease(struct target target, const char *value, struct problem *problem)
{
    int64_t chosen = 0;
    bool ok = parse_choice(value, "no|yes|off|on|false|true|0|1", &chosen, problem);
    target.config->core.end_over_lease = chosen % 2;
    return ok;
}

static bool read_margin(struct target target, const char *value, struct problem *problem)
{
    return parse_size(value, &target.config->core.margin_bytes, problem);
}

static bool read_patience(struct target target, const char *value, struct problem *problem)
{
    return parse_duration(value, &target.config->core.patience_ms, problem);
}

static bool read_max_pause(struct target target, const char *value, struct problem *problem)
{
    return parse_duration(value, &target.config->max_pause_ms, problem);
}

static bool read_hang_after(struct target target, const char *value, struct problem *problem)
{
    int64_t *hang_ms = &target.config->core.hang_after_ms;
    return parse_duration(value, hang_ms, problem) &&
           (*hang_ms || problem_set(problem, "0 would fail every card: give a time, like 1m"));
}

static bool parse_duration_or_off(const char *value, int64_t *ms, struct problem *problem)
{
    *ms = 0;
    if (strcasecmp(value, "off") == 0 || strcasecmp(value, "never") == 0)
        return true;
    return parse_duration(value, ms, problem) &&
           (*ms || problem_set(problem, "0 could mean at once or never: give a time, or off"));
}

static bool read_idle_after(struct target target, const char *value, struct problem *problem)
{
    return parse_duration_or_off(value, &target.config->core.idle_after_ms, problem);
}

static bool read_end_idle_after(struct target target, const char *value, struct problem *problem)
{
    return parse_duration_or_off(value, &target.config->core.end_idle_after_ms, problem);
}

static bool read_max_reservation(struct target target, const char *value, struct problem *problem)
{
    return parse_duration(value, &target.config->core.max_reservation_ms, problem);
}

/* So that nobody loses it all by writing 0 for "for ever", or 6m for six months. */
static bool read_keep_history(struct target target, const char *value, struct problem *problem)
{
    int64_t *keep_ms = &target.config->keep_history_ms;
    return parse_duration(value, keep_ms, problem) &&
           (*keep_ms >= DAY_MS ||
            problem_set(problem, "%s is less than a day: give the days to keep, from 1d to 3650d",
                        quoted(value).text));
}

static bool read_devices(struct target target, const char *value, struct problem *problem)
{
    static const char separators[] = ", \t";
    struct config *config = target.config;
    config->device_count = 0;
    if (strcasecmp(value, "all") == 0)
        return true;

    for (const char *name = value; *(name += strspn(name, separators));) {
        int length = (int)strcspn(name, separators);
        if (config->device_count == MAX_GPUS)
            return problem_set(problem, "there are too many: name at most %d", MAX_GPUS);
        snprintf(config->devices[config->device_count++], CARD_NAME_SIZE, "%.*s", length, name);
        name += length;
    }
    return config->device_count ||
           problem_set(problem, "no card is named: write all, or indices or UUIDs like 0,1");
}

static const struct key {
    const char *name;
    read_fn *read;
    bool for_one_card;
} keys[] = {
    {"admin_group", read_admin_group, false},
    {"devices", read_devices, false},
    {"end_idle_after", read_end_idle_after, false},
    {"end_over_lease", read_end_over_lease, false},
    {"handles", read_handles, false},
    {"hang_after", read_hang_after, false},
    {"headroom", read_headroom, true},
    {"http", read_http, false},
    {"idle_after", read_idle_after, false},
    {"keep_history", read_keep_history, false},
    {"margin", read_margin, false},
    {"max_pause", read_max_pause, false},
    {"max_reservation", read_max_reservation, false},
    {"own", read_own, true},
    {"patience", read_patience, false},
    {"placement", read_placement, false},
    {"socket", read_socket, false},
    {"state", read_state, false},
};

static void config_init(struct config *config)
{
    *config = (struct config){
        .socket = DEFAULT_SOCKET,
        .state = DEFAULT_STATE,
        .core = {.margin_bytes = 512 * MIB,
                 .patience_ms = DAY_MS,
                 .max_reservation_ms = 24 * HOUR_MS,
                 .hang_after_ms = MINUTE_MS,
                 .idle_after_ms = HOUR_MS},
        .max_pause_ms = 5 * MINUTE_MS,
        .keep_history_ms = 400 * DAY_MS,
        .every_card = {.headroom_bytes = 256 * MIB},
    };
}

static const struct key *find_key(const char *name, struct problem *problem)
{
    struct suggestion suggestion = {.typed = name};
    char names[COUNT(keys) * 32] = "";
    char *end = names;
    for (size_t i = 0; i < COUNT(keys); i++) {
        if (strcmp(keys[i].name, name) == 0)
            return &keys[i];
        suggestion_consider(&suggestion, keys[i].name);
        end = stpcpy(stpcpy(end, i ? ", " : ""), keys[i].name);
    }
    if (suggestion.best)
        problem_set(problem, "there is no setting %s: did you mean %s?", quoted(name).text,
                    suggestion.best);
    else
        problem_set(problem, "there is no setting %s: the settings are %s", quoted(name).text,
                    names);
    return NULL;
}

static struct card_settings *settings_of_card(struct config *config, const char *name,
                                              struct problem *problem)
{
    for (int i = 0; i < config->card_count; i++)
        if (strcasecmp(config->cards[i].name, name) == 0)
            return &config->cards[i];
    if (config->card_count == COUNT(config->cards)) {
        problem_set(problem, "too many cards have settings: the most is %zu", COUNT(config->cards));
        return NULL;
    }
    struct card_settings *card = &config->cards[config->card_count++];
    *card = (struct card_settings){.own_all = -1, .headroom_bytes = -1};
    snprintf(card->name, sizeof(card->name), "%s", name);
    return card;
}

static bool set(struct target target, const struct key *key, const char *value,
                struct problem *problem)
{
    if (target.card != &target.config->every_card && !key->for_one_card)
        return problem_set(
            problem, "%s is for the whole broker: only own and headroom can be set for one card",
            key->name);
    return key->read(target, value, problem) || problem_prefix(problem, "%s", key->name);
}

static bool config_set(struct config *config, const char *name, const char *value,
                       struct problem *problem)
{
    const struct key *key = find_key(name, problem);
    return key && set((struct target){config, &config->every_card}, key, value, problem);
}

/* KEY=VALUE, or gpu.CARD.KEY=VALUE. */
static bool config_assign(struct config *config, const char *assignment, struct problem *problem)
{
    char name[256];
    const char *value = strchr(assignment, '=');
    if (!value)
        return problem_set(problem, "%s has no value: write KEY=VALUE, like own=all",
                           quoted(assignment).text);
    snprintf(name, sizeof(name), "%.*s", (int)(value++ - assignment), assignment);

    char *dot = strncasecmp(name, "gpu.", 4) == 0 ? strchr(name + 4, '.') : NULL;
    char *key_name = dot ? dot + 1 : name;
    for (char *letter = key_name; *letter; letter++)
        *letter = (char)(*letter == '-' ? '_' : tolower((unsigned char)*letter));
    if (!dot)
        return config_set(config, key_name, value, problem);

    *dot = '\0';
    struct target target = {config, settings_of_card(config, name + 4, problem)};
    const struct key *key = target.card ? find_key(key_name, problem) : NULL;
    return key && set(target, key, value, problem);
}

struct reader {
    struct target target;

    /* What each section has set, so that a second value is not taken in silence. */
    struct earlier {
        int line;
        char *value;
    } earlier[1 + 2 * MAX_GPUS][COUNT(keys)];
};

static bool enter_section(struct reader *reader, const char *section, struct problem *problem)
{
    struct config *config = reader->target.config;
    if (strcasecmp(section, "broker") == 0 || strcasecmp(section, "gpubrokerd") == 0) {
        reader->target.card = &config->every_card;
        return true;
    }

    /* [gpu 0], [gpu.0], [gpu0], [gpu GPU-...] and [GPU-...] all name a card. */
    const char *name = strncasecmp(section, "gpu", 3) != 0 ? ""
                       : section[3] == '-'                 ? section
                                           : section + 3 + strspn(section + 3, " \t.:");
    if (!*name)
        return problem_set(problem,
                           "there is no section %s: write [broker], or [gpu 0] for one card",
                           quoted(section).text);
    reader->target.card = settings_of_card(config, name, problem);
    return reader->target.card;
}

static bool take_entry(const struct ini_entry *entry, void *context, struct problem *problem)
{
    struct reader *reader = context;
    struct target target = reader->target;
    if (!entry->key)
        return enter_section(reader, entry->section, problem);
    const struct key *key = find_key(entry->key, problem);
    if (!key)
        return false;

    ptrdiff_t section =
        target.card == &target.config->every_card ? 0 : 1 + target.card - target.config->cards;
    struct earlier *earlier = &reader->earlier[section][key - keys];
    if (earlier->value && strcmp(earlier->value, entry->value) != 0)
        return problem_set(problem, "%s is %s here and %s on line %d: keep one", key->name,
                           quoted(entry->value).text, quoted(earlier->value).text, earlier->line);
    if (!earlier->value)
        *earlier = (struct earlier){entry->line, strdup(entry->value)};
    return set(target, key, entry->value, problem);
}

static bool config_read(struct config *config, const char *path, struct problem *problem)
{
    struct reader reader = {.target = {config, &config->every_card}};
    bool ok = inifile_read(path, take_entry, &reader, problem);
    for (size_t section = 0; section < COUNT(reader.earlier); section++)
        for (size_t key = 0; key < COUNT(keys); key++)
            free(reader.earlier[section][key].value);
    return ok;
}

bool config_load(struct config *config, const struct config_sources *sources,
                 struct problem *problem)
{
    const char *path = sources->path;
    const char *socket = getenv(SOCKET_VARIABLE);
    if (!path && access(DEFAULT_CONFIG, F_OK) == 0)
        path = DEFAULT_CONFIG;

    config_init(config);
    if (socket && *socket && !sources->socket && !config_set(config, "socket", socket, problem))
        return problem_prefix(problem, SOCKET_VARIABLE);
    if (path && !config_read(config, path, problem))
        return false;
    for (int i = 0; i < sources->assignment_count; i++)
        if (!config_assign(config, sources->assignments[i], problem))
            return problem_prefix(problem, "--set");
    if (config->core.end_idle_after_ms && !config->core.idle_after_ms)
        return problem_set(problem, "end_idle_after is set, and idle_after is off: nothing would "
                                    "ever be idle, so change one of them");
    return (!sources->socket || config_set(config, "socket", sources->socket, problem)) &&
           (!sources->state || config_set(config, "state", sources->state, problem));
}
