/* Matches the settings to this machine's cards and groups. */
#include <grp.h>
#include <inttypes.h>

#include "broker/core/model/names.h"
#include "config.h"
#include "proto/values/text.h"

static bool check_card(const char *setting, const char *name, const struct found_card *cards,
                       int count, struct problem *problem)
{
    for (int i = 0; i < count; i++)
        if (names_card(name, &cards[i].spec))
            return true;
    return problem_set(problem,
                       "%s names GPU %s, which is not here: give an index from 0 to %d, or a UUID "
                       "from `nvidia-smi -L`",
                       setting, quoted(name).text, count - 1);
}

bool config_check_cards(const struct config *config, const struct found_card *cards, int count,
                        struct problem *problem)
{
    for (int i = 0; i < config->device_count; i++)
        if (!check_card("devices", config->devices[i], cards, count, problem))
            return false;
    for (int i = 0; i < config->card_count; i++)
        if (!check_card("a setting", config->cards[i].name, cards, count, problem))
            return false;
    return true;
}

bool config_apply_to_card(const struct config *config, struct card_spec *spec)
{
    spec->own_all = config->every_card.own_all;
    spec->headroom_bytes = config->every_card.headroom_bytes;
    for (int i = 0; i < config->card_count; i++) {
        const struct card_settings *card = &config->cards[i];
        if (names_card(card->name, spec) && card->own_all >= 0)
            spec->own_all = card->own_all;
        if (names_card(card->name, spec) && card->headroom_bytes >= 0)
            spec->headroom_bytes = card->headroom_bytes;
    }

    bool managed = !config->device_count;
    for (int i = 0; i < config->device_count; i++)
        managed |= names_card(config->devices[i], spec);
    return managed;
}

bool config_check_headroom(const struct card_spec *spec, struct problem *problem)
{
    return spec->headroom_bytes < spec->total_bytes ||
           problem_set(problem,
                       "headroom: %s leaves nothing of the %s of GPU %" PRIu32 "; make it smaller",
                       format_size_up(spec->headroom_bytes).text,
                       format_size(spec->total_bytes).text, spec->index);
}

bool config_find_admin_group(const struct config *config, uint32_t *gid, struct problem *problem)
{
    const char *name = config->admin_group;
    const struct group *group = *name ? getgrnam(name) : NULL;
    int64_t number = NO_GROUP;
    if (*name && !group && !parse_integer(name, 0, NO_GROUP - 1, &number, problem))
        return problem_set(problem, "admin_group: there is no group %s; `getent group` lists them",
                           quoted(name).text);
    *gid = group ? group->gr_gid : (uint32_t)number;
    return true;
}
