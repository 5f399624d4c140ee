#include "estimate_keys.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "script.h"

/* The NUL is hashed too, so that "a b" and "a" "b" differ. */
static void add_word(SHA2_CTX *hash, const char *word)
{
    SHA256Update(hash, (const uint8_t *)word, strlen(word) + 1);
}

static void add_words(SHA2_CTX *hash, char *const *words)
{
    for (; *words; words++)
        add_word(hash, *words);
}

static SHA2_CTX start_hash(const char *kind, const char *scope)
{
    SHA2_CTX hash;
    SHA256Init(&hash);
    add_word(&hash, kind);
    add_word(&hash, scope);
    return hash;
}

static const char *strip_dot_slash(const char *path)
{
    return strncmp(path, "./", 2) == 0 ? path + 2 : path;
}

struct estimate_keys hash_estimate_keys(const char *name, char *const *command)
{
    struct estimate_keys keys;
    char *found_folder = getcwd(NULL, 0);
    const char *folder = found_folder ? found_folder : "";

    SHA2_CTX hash = *name ? start_hash("name", name) : start_hash("command", folder);
    if (!*name)
        add_words(&hash, command);
    SHA256End(&hash, keys.exact);

    /* A command with no script is similar only to itself. */
    struct script script = find_script(command);
    hash = start_hash("script", folder);
    if (script.text) {
        add_word(&hash, strip_dot_slash(script.program));
        add_word(&hash, strip_dot_slash(script.text));
    } else {
        add_words(&hash, command);
    }
    SHA256End(&hash, keys.similar);

    free(found_folder);
    return keys;
}
