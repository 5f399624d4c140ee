#include "explain.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/base/arguments.h"
#include "client/cli/base/errors.h"
#include "client/cli/output/json.h"
#include "proto/files/textfile.h"
#include "scan.h"
#include "show.h"

static const char doc[] =
    "Say why a job ran out of memory, from its log, and what to do about it.\v"
    "It reads standard input if LOG is - or is left out, and needs no broker.\n"
    "\n"
    "Examples:\n"
    "  gpubroker explain slurm-4242.out\n"
    "  python train.py 2>&1 | gpubroker explain\n"
    "  gpubroker explain --json train.log | jq -r '.failures[].cause'";

/* Read as it is, a compressed log would seem to have no failure. */
static const char *find_decompressor(const uint8_t *head, size_t length)
{
    static const struct {
        const char *magic, *command;
    } formats[] = {{"\x1f\x8b\x08", "zcat"},
                   {"\x28\xb5\x2f\xfd", "zstdcat"},
                   {"\3757zXZ", "xzcat"},
                   {"BZh91AY&SY", "bzcat"}};
    for (size_t i = 0; i < sizeof(formats) / sizeof(*formats); i++) {
        size_t magic_length = strlen(formats[i].magic);
        if (length >= magic_length && memcmp(head, formats[i].magic, magic_length) == 0)
            return formats[i].command;
    }
    return NULL;
}

static int read_log(FILE *log, const char *name, struct scanner *scanner)
{
    uint8_t block[64 * 1024];
    size_t length = fread(block, 1, sizeof(block), log);
    const char *decompressor = find_decompressor(block, length);
    if (decompressor)
        return fail_input("%s is compressed: pipe it through %s", name, decompressor);

    struct problem problem;
    if (!textfile_check_encoding((const char *)block, length, &problem))
        return fail_input("cannot read %s: %s", name, problem.text);

    bool has_nul = false;
    for (; length > 0; length = feof(log) ? 0 : fread(block, 1, sizeof(block), log)) {
        has_nul = has_nul || memchr(block, '\0', length);
        scanner_feed(scanner, block, length);
    }
    if (ferror(log))
        return fail_input("cannot read %s: %s", name, strerror(errno));
    if (has_nul)
        complain("%s has NUL bytes, so any part of it that is in UTF-16 was not read: to include "
                 "that, pipe it through `tr -d '\\0'`",
                 name);
    return EX_OK;
}

static int show_findings(const struct findings *findings, bool json)
{
    if (findings->omitted_count)
        complain("showing the last %d different failures, and leaving out %" PRIu64 " before them",
                 MAX_FAILURES, findings->omitted_count);
    if (json)
        return print_json(findings_json(findings));
    print_findings(findings);
    return EX_OK;
}

int explain_main(int argc, char **argv)
{
    struct parser parser = {doc, "[LOG]", .max_operands = 1};
    bool json = parse_arguments_and_json(&parser, argc, argv);
    const char *path = parser.operands[0] ?: "-";

    struct shown_text name = textfile_name(path);
    FILE *log = textfile_open(path);
    if (!log)
        return fail_input("cannot read %s: %s", name.text, strerror(errno));
    if (isatty(fileno(log)))
        complain("paste the log, and then press Ctrl-D on a new line");

    struct scanner *scanner = or_exit(scanner_new());
    int code = read_log(log, name.text, scanner);
    if (code == EX_OK)
        code = show_findings(scanner_finish(scanner), json);
    free(scanner);
    textfile_close(log);
    return code;
}
