/* gpubroker backup. The file is written here, so the daemon never opens a user's path. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/base/arguments.h"
#include "client/cli/base/errors.h"
#include "commands.h"
#include "proto/values/text.h"
#include "proto/values/units.h"

struct options {
    const char *path;
    bool force;
};

static const char doc[] =
    "Copy the broker's database, with its quotas, reservations and history, while it runs. "
    "For admins.\v"
    "Examples:\n"
    "  gpubroker backup /srv/backups/gpubroker-$(date +%F).db\n"
    "  gpubroker backup --force latest.db\n"
    "\n"
    "To restore it, stop gpubrokerd, empty its state folder, and copy FILE there as "
    "broker.db, owned by the broker's user.";

static int fail_to_write(const char *path)
{
    complain("cannot write %s: %s", escaped(path).text, strerror(errno));
    return EX_CANTCREAT;
}

static int refuse_to_replace(const char *path)
{
    return fail_input("%s exists: name another file, or replace it with --force",
                      escaped(path).text);
}

static int check_destination(const struct options *options)
{
    struct stat status;
    char wal_path[PATH_MAX + sizeof("-wal")];
    snprintf(wal_path, sizeof(wal_path), "%s-wal", options->path);
    if (access(wal_path, F_OK) == 0)
        return fail_input("%s is there, so %s is a database in use: name another file",
                          escaped(wal_path).text, escaped(options->path).text);
    if (lstat(options->path, &status) < 0)
        return EX_OK;
    if (!S_ISREG(status.st_mode))
        return fail_input("%s is not a plain file: name one", escaped(options->path).text);
    return options->force ? EX_OK : refuse_to_replace(options->path);
}

static int download(FILE *file, const char *path, int64_t *size_bytes)
{
    struct channel channel;
    struct failure failure;
    if (!channel_init(&channel, NULL, &failure))
        return fail(&failure);

    PB(BackupRequest) request = PB_INIT(BACKUP_REQUEST);
    int status = EX_OK;
    for (bool more = true; more && !status;) {
        PB(BackupReply) *reply = NULL;
        if (!channel_call(&channel, "Backup", &request, &reply, &failure)) {
            status = fail(&failure);
            break;
        }
        if (fwrite(reply->part.data, 1, reply->part.len, file) < reply->part.len)
            status = fail_to_write(path);
        request.backup_id = reply->backup_id;
        request.offset += reply->part.len;
        more = request.offset < reply->total_bytes;
        pb_free(reply);
    }
    channel_close(&channel);
    *size_bytes = (int64_t)request.offset;
    return status;
}

/* Unlike rename(), link() fails if the name was taken meanwhile. Some file systems lack it. */
static int move_into_place(char *temporary_path, const struct options *options)
{
    if (!options->force && link(temporary_path, options->path) == 0)
        unlink(temporary_path);
    else if (!options->force && errno == EEXIST)
        return refuse_to_replace(options->path);
    else if (rename(temporary_path, options->path) < 0)
        return fail_to_write(options->path);

    int folder = open(dirname(temporary_path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
    return EX_OK;
}

int backup_main(int argc, char **argv)
{
    struct options options = {0};
    struct parser parser = {doc, "FILE", .max_operands = 1};
    add_flag(&parser, "force", &options.force, "Replace FILE if it exists");
    parse_arguments(&parser, argc, argv);
    options.path = parser.operands[0];
    if (!options.path || !*options.path)
        usage_error("name the file to write");

    signal(SIGXFSZ, SIG_IGN);
    int status = check_destination(&options);
    if (status)
        return status;

    /* A temporary file, so that FILE is never left half written. */
    char temporary_path[PATH_MAX + sizeof(".XXXXXX")];
    snprintf(temporary_path, sizeof(temporary_path), "%.*s.XXXXXX", PATH_MAX, options.path);
    int fd = mkostemp(temporary_path, O_CLOEXEC);
    if (fd < 0)
        return fail_to_write(options.path);
    FILE *file = or_exit(fdopen(fd, "w"));

    int64_t size_bytes = 0;
    status = download(file, options.path, &size_bytes);
    if (!status && (fflush(file) != 0 || fsync(fd) < 0))
        status = fail_to_write(options.path);
    fclose(file);
    if (!status)
        status = move_into_place(temporary_path, &options);
    if (status)
        unlink(temporary_path);
    else
        printf("Copied %s to %s\n", format_size_up(size_bytes).text, escaped(options.path).text);
    return status;
}
