#include "reload.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "broker/host/log.h"
#include "broker/host/systemd.h"
#include "proto/values/text.h"

/* A pipe would now read as an empty file, and put every setting back to its default. */
static bool check_rereadable(const char *path, struct problem *problem)
{
    struct stat file;
    if (path && (strcmp(path, "-") == 0 || (stat(path, &file) == 0 && !S_ISREG(file.st_mode))))
        return problem_set(problem, "%s is not a file that can be read again", quoted(path).text);
    return true;
}

/* Whatever can fail comes before the first change. */
static bool apply_settings(struct broker *broker, const struct config *config,
                           struct problem *problem)
{
    struct ledger *ledger = broker->ledger;
    struct card_spec specs[MAX_GPUS];
    for (int i = 0; i < ledger->card_count; i++) {
        specs[i] = ledger->cards[i].spec;
        config_apply_to_card(config, &specs[i]);
        if (!config_check_headroom(&specs[i], problem))
            return false;
    }
    if (!config_find_admin_group(config, &broker->admin_gid, problem))
        return false;
    broker->max_pause_ms = config->max_pause_ms;
    broker->keep_history_ms = config->keep_history_ms;
    ledger_reconfigure(ledger, &config->core, specs);
    return true;
}

static bool manages_other_cards(const struct startup *startup, const struct config *config)
{
    for (int i = 0; i < startup->card_count; i++) {
        struct card_spec spec = startup->cards[i].spec;
        if (config_apply_to_card(config, &spec) != config_apply_to_card(startup->config, &spec))
            return true;
    }
    return false;
}

static struct text describe_reload(const struct startup *startup, const struct config *config)
{
    const struct config *first = startup->config;
    const struct {
        const char *name;
        bool differs;
    } fixed[] = {
        {"devices", manages_other_cards(startup, config)},
        {"handles", config->handles != first->handles},
        {"http", strcmp(http_address_format(&config->http).text,
                        http_address_format(&first->http).text) != 0},
        {"socket", strcmp(config->socket, first->socket) != 0},
        {"state", strcmp(config->state, first->state) != 0},
    };

    const char *joint = "; a restart is needed for ";
    struct text words = {"settings reloaded"};
    for (size_t i = 0; i < sizeof(fixed) / sizeof(*fixed); i++) {
        if (fixed[i].differs) {
            APPEND_TEXT(words.text, "%s%s", joint, fixed[i].name);
            joint = ", ";
        }
    }
    return words;
}

void reload(struct broker *broker, const struct startup *startup)
{
    struct config config;
    struct problem problem;
    char outcome[sizeof(problem.text) + 64];

    if (check_rereadable(startup->sources->path, &problem) &&
        config_load(&config, startup->sources, &problem) &&
        config_check_cards(&config, startup->cards, startup->card_count, &problem) &&
        apply_settings(broker, &config, &problem))
        snprintf(outcome, sizeof(outcome), "%s", describe_reload(startup, &config).text);
    else
        snprintf(outcome, sizeof(outcome), "keeping the old settings: %s", problem.text);
    log_line("%s", outcome);
    systemd_status(outcome);
}
