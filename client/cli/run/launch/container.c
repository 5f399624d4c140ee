#include "container.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/channel/job_env.h"
#include "client/cli/base/errors.h"
#include "client/job/cards.h"
#include "environment.h"

/* Paths inside the container. The preload library needs libprotobuf-c, which an image lacks. */
#define INNER_SOCKET_FOLDER "/opt/gpubroker/run"
#define INNER_PRELOAD "/opt/gpubroker/" PRELOAD_LIBRARY
#define INNER_PROTOBUF "/opt/gpubroker/libprotobuf-c.so.1"

struct words {
    char **items; /* ends with NULL */
    size_t count;
};

__attribute__((format(printf, 2, 3))) static void add_word(struct words *words, const char *format,
                                                           ...)
{
    char *word;
    va_list arguments;
    va_start(arguments, format);
    bool made = vasprintf(&word, format, arguments) >= 0;
    va_end(arguments);
    words->items = or_exit(reallocarray(words->items, words->count + 2, sizeof(*words->items)));
    words->items[words->count++] = or_exit(made ? word : NULL);
    words->items[words->count] = NULL;
}

void free_command(char **command)
{
    for (char **word = command; word && *word; word++)
        free(*word);
    free(command);
}

bool find_container_mounts(const char *socket_path, struct container_mounts *mounts,
                           struct failure *failure)
{
    /* Mount the folder, because a broker that restarts makes a new socket. */
    snprintf(mounts->socket_folder, PATH_MAX, "%.*s", (int)(basename(socket_path) - socket_path),
             socket_path);
    if (!find_preload_library(mounts->preload_library, failure))
        return false;
    Dl_info protobuf;
    if (!dladdr(protobuf_c_version(), &protobuf) ||
        !realpath(protobuf.dli_fname, mounts->protobuf_library))
        return failure_set(failure, PB_ENUM(CODE, INTERNAL),
                           "cannot tell where libprotobuf-c is: use --no-preload");

    const char *paths[] = {mounts->socket_folder, mounts->preload_library,
                           mounts->protobuf_library};
    for (size_t i = 0; i < sizeof(paths) / sizeof(*paths); i++)
        if (strpbrk(paths[i], ":,"))
            return failure_set(failure, PB_ENUM(CODE, INVALID_ARGUMENT),
                               "%s cannot be mounted in a container, since it has a ':' or a ',' "
                               "in it: move it, or use --no-preload",
                               quoted(paths[i]).text);
    return true;
}

static struct words list_volumes(const struct container_mounts *mounts)
{
    struct words volumes = {0};
    add_word(&volumes, "%s:" INNER_SOCKET_FOLDER ":ro", mounts->socket_folder);
    add_word(&volumes, "%s:" INNER_PRELOAD ":ro", mounts->preload_library);
    add_word(&volumes, "%s:" INNER_PROTOBUF ":ro", mounts->protobuf_library);
    return volumes;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static struct words list_variables(void)
{
    struct words variables = {0};
    add_word(&variables, "LD_PRELOAD=" INNER_PROTOBUF ":" INNER_PRELOAD);
    for (char **entry = environ; *entry; entry++) {
        if (starts_with(*entry, SOCKET_VARIABLE "="))
            add_word(&variables, SOCKET_VARIABLE "=" INNER_SOCKET_FOLDER "/%s", basename(*entry));
        else if (starts_with(*entry, LEASE_VARIABLE "=") || starts_with(*entry, "GPUBROKER_JOB_") ||
                 starts_with(*entry, VISIBLE_VARIABLE "=") ||
                 starts_with(*entry, "CUDA_DEVICE_ORDER=") ||
                 starts_with(*entry, OLLAMA_VULKAN_VARIABLE "="))
            add_word(&variables, "%s", *entry);
    }
    return variables;
}

/* Only the lease's owner may draw from it, and Docker's daemon would start the job as root. */
static bool needs_user(const char *engine)
{
    const char *daemon = getenv("DOCKER_HOST");
    bool rootless = daemon && strstr(daemon, "/run/user/");
    return strstr(engine, "docker") && !rootless;
}

static void add_engine_options(struct words *command, const char *engine,
                               const struct words *volumes, const struct words *variables)
{
    if (needs_user(engine))
        add_word(command, "--user=%u:%u", geteuid(), getegid());
    for (size_t i = 0; i < volumes->count; i++)
        add_word(command, "--volume=%s", volumes->items[i]);
    for (size_t i = 0; i < variables->count; i++)
        add_word(command, "--env=%s", variables->items[i]);
}

/* Apptainer's --env would split the values at commas. `prefix` is the engine's name in capitals. */
static void export_for_apptainer(const char *prefix, const struct words *volumes,
                                 const struct words *variables)
{
    char name[128];
    snprintf(name, sizeof(name), "%s_BIND", prefix);
    for (size_t i = 0; i < volumes->count; i++)
        append_to_variable(name, ',', volumes->items[i]);
    for (size_t i = 0; i < variables->count; i++) {
        const char *entry = variables->items[i], *equals = strchr(entry, '=');
        snprintf(name, sizeof(name), "%sENV_%.*s", prefix, (int)(equals - entry), entry);
        bool is_default = starts_with(entry, OLLAMA_VULKAN_VARIABLE "=");
        if (setenv(name, equals + 1, !is_default) != 0)
            or_exit(NULL);
    }
}

char **add_container_options(char *const *command, const struct bypass *bypass,
                             const struct container_mounts *mounts)
{
    struct words volumes = list_volumes(mounts), variables = list_variables(), result = {0};
    if (strcmp(bypass->engine, "apptainer") == 0)
        export_for_apptainer("APPTAINER", &volumes, &variables);
    else if (strcmp(bypass->engine, "singularity") == 0)
        export_for_apptainer("SINGULARITY", &volumes, &variables);

    for (int at = 0; command[at]; at++) {
        add_word(&result, "%s", command[at]);
        if (at + 1 == bypass->engine_options_at)
            add_engine_options(&result, bypass->engine, &volumes, &variables);
    }
    free_command(volumes.items);
    free_command(variables.items);
    return result.items;
}
