/*
 * `--runtime` names this library in LD_AUDIT, so that the loader asks it about each library and
 * symbol. Nothing less will do: wheels find NVIDIA's libraries by RPATH, and by their full paths.
 */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "library.h"

EXPORT unsigned la_version(unsigned version)
{
    return version;
}

/* Any library that has a stand-in beside this one is replaced by it, however it was asked for. */
EXPORT char *la_objsearch(const char *name, uintptr_t *cookie, unsigned flag)
{
    static char path[PATH_MAX];
    Dl_info own;
    if (flag != LA_SER_ORIG || !dladdr(path, &own))
        return (char *)name;
    int folder_length = (int)(basename(own.dli_fname) - own.dli_fname);
    snprintf(path, sizeof(path), "%.*s%s", folder_length, own.dli_fname, basename(name));
    return access(path, R_OK) == 0 ? path : (char *)name;
}

/* Only what the program itself, or Python's library, takes from the C library is looked at. */
EXPORT unsigned la_objopen(struct link_map *map, Lmid_t space, uintptr_t *cookie)
{
    if (!*map->l_name || strstr(map->l_name, "/libpython"))
        return LA_FLG_BINDFROM;
    return strstr(map->l_name, "/libc.so") ? LA_FLG_BINDTO : 0;
}

/* JAX does not try CUDA unless it finds this device file. */
static const char *with_control_device(const char *path)
{
    return path && strcmp(path, "/dev/nvidiactl") == 0 ? "/dev/null" : path;
}

static int (*real_stat)(const char *path, void *status);
static int (*real_xstat)(int version, const char *path, void *status);

static int stat_hook(const char *path, void *status)
{
    return real_stat(with_control_device(path), status);
}

/* A Python that was built for glibc before 2.33, as conda's is, calls this instead. */
static int xstat_hook(int version, const char *path, void *status)
{
    return real_xstat(version, with_control_device(path), status);
}

EXPORT uintptr_t la_symbind64(Elf64_Sym *symbol, unsigned index, uintptr_t *from, uintptr_t *to,
                              unsigned *flags, const char *name)
{
    if (strcmp(name, "stat64") == 0) {
        real_stat = (void *)symbol->st_value;
        return (uintptr_t)stat_hook;
    }
    if (strcmp(name, "__xstat64") == 0) {
        real_xstat = (void *)symbol->st_value;
        return (uintptr_t)xstat_hook;
    }
    return symbol->st_value;
}
