#include "estimate_keys.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "script.h"

/* With its NUL, so that "a b" and "a" "b" differ. */
static void add_word(SHA2_CTX *hash, const char *word)
{
    SHA256Update(hash, (const uint8_t *)word, strlen(word) + 1);
}

static void add_words(SHA2_CTX *hash, char *const *words)
{
    for (; *words; words++)
        add_word(hash, *words);
}

static SHA2_CTX begin(const char *sort, const char *scope)
{
    SHA2_CTX hash;
    SHA256Init(&hash);
    add_word(&hash, sort);
    add_word(&hash, scope);
    return hash;
}

static const char *without_dot(const char *path)
{
    return strncmp(path, "./", 2) == 0 ? path + 2 : path;
}

struct keys keys_of(const char *name, char *const *command)
{
    struct keys keys;
    char *found_folder = getcwd(NULL, 0);
    const char *folder = found_folder ? found_folder : "";

    SHA2_CTX hash = *name ? begin("name", name) : begin("command", folder);
    if (!*name)
        add_words(&hash, command);
    SHA256End(&hash, keys.exact);

    /* With no script to go by, a command is like no other. */
    struct script script = find_script(command);
    hash = begin("script", folder);
    if (script.text) {
        add_word(&hash, without_dot(script.program));
        add_word(&hash, without_dot(script.text));
    } else {
        add_words(&hash, command);
    }
    SHA256End(&hash, keys.similar);

    free(found_folder);
    return keys;
}
