#include "doctor.h"

#include <stdio.h>

#include "checks.h"
#include "client/cli/base/arguments.h"
#include "client/cli/base/errors.h"
#include "client/cli/output/json.h"
#include "client/cli/output/terminal.h"
#include "proto/values/units.h"

/* A driver without persistence mode can take many seconds to start. */
#define DEFAULT_TIMEOUT_MS MINUTE_MS
#define DETAIL_COLUMN ((int)sizeof("warning  database  ") - 1)

enum {
    DRIVER,
    SOCKET,
    VERSIONS,
    CARDS,
    DATABASE,
    PRELOAD,
    BUFFER,
    JOB,
    CHECK_COUNT
};

#define BIT(check) (1u << (check))
#define NEEDED_FOR_LEASE (BIT(DRIVER) | BIT(SOCKET) | BIT(DATABASE))

static const struct check {
    const char *name;
    unsigned needs; /* the checks that must not have failed */
    struct finding (*run)(struct check_context *context);
    const char *probe, *fix; /* for run_in_probe(), if there is no `run` */
} checks[CHECK_COUNT] = {
    [DRIVER] = {"driver", 0, .probe = "driver", .fix = "install the NVIDIA driver again"},
    [SOCKET] = {"socket", 0, .run = check_socket},
    [VERSIONS] = {"versions", BIT(SOCKET), .run = check_versions},
    [CARDS] = {"cards", BIT(SOCKET), .run = check_cards},
    [DATABASE] = {"database", BIT(SOCKET), .run = check_database},
    [PRELOAD] = {"preload", 0, .probe = "preload", .fix = INSTALL_AGAIN},
    [BUFFER] = {"buffer", NEEDED_FOR_LEASE, .probe = "buffer", .fix = READ_THE_LOG},
    [JOB] = {"job", NEEDED_FOR_LEASE | BIT(PRELOAD), .probe = "run", .fix = READ_THE_LOG},
};

static const struct {
    const char *word, *style;
} verdicts[] = {
    [VERDICT_SKIPPED] = {"skipped", STYLE_DIM},
    [VERDICT_OK] = {"ok", STYLE_GREEN},
    [VERDICT_WARNING] = {"warning", STYLE_YELLOW},
    [VERDICT_FAILED] = {"failed", STYLE_RED},
};

static const char doc[] = "Check that leases work here for you, and say how to fix what does not.\v"
                          "It takes two small leases for a moment, and never waits in the queue.\n"
                          "\n"
                          "Examples:\n"
                          "  gpubroker doctor\n"
                          "  ssh gpu1 gpubroker doctor --json";

static void parse_timeout(char *text, void *target)
{
    struct check_context *context = target;
    context->timeout_ms = duration_argument("--timeout", text);
    if (!context->timeout_ms)
        usage_error("--timeout is 0: give the driver some time, like 1m");
}

/* The first line of the detail goes beside the verdict, and the rest under it. */
static void print_labelled_line(const char *line, struct line_tag tag, void *context)
{
    const char **label = context;
    (void)tag;
    printf("%s%s\n", *label ? *label : "", *label ? line + DETAIL_COLUMN : line);
    *label = NULL;
}

static void print_finding(const char *name, const struct finding *finding)
{
    bool coloured = terminal_has_colour();
    struct text text =
        format_text("%s%-7s%s  %-8s  ", coloured ? verdicts[finding->verdict].style : "",
                    verdicts[finding->verdict].word, coloured ? STYLE_PLAIN : "", name);

    const char *label = text.text;
    redirect_lines(print_labelled_line, &label);
    print_wrapped(DETAIL_COLUMN, NULL, "%s", finding->detail.text);
    redirect_lines(NULL, NULL);
    if (*finding->fix.text)
        print_wrapped(DETAIL_COLUMN, STYLE_BOLD, "Fix: %s", finding->fix.text);
    fflush(stdout); /* The next check may take a while. */
}

static json_t *finding_json(const char *name, const struct finding *finding)
{
    const struct json_member members[] = {
        {"name", json_string(name)},
        {"result", json_string(verdicts[finding->verdict].word)},
        {"detail", text_json(finding->detail.text)},
        {"fix", optional_text_json(finding->fix.text)},
        {0},
    };
    return object_json(members);
}

static struct finding run_check(const struct check *check, struct check_context *context,
                                unsigned failed)
{
    unsigned missing = check->needs & failed;
    if (missing)
        return make_finding(VERDICT_SKIPPED, "", "it needs the %s",
                            checks[__builtin_ctz(missing)].name);
    return check->run ? check->run(context) : run_in_probe(context, check->probe, check->fix);
}

int doctor_main(int argc, char **argv)
{
    struct check_context context = {.channel.fd = -1, .timeout_ms = DEFAULT_TIMEOUT_MS};
    const char *probe = NULL;
    struct parser parser = {.doc = doc};
    add_option(&parser, "timeout", "TIME", parse_timeout, &context,
               "For each check that calls the driver (default 1m)");
    add_option(&parser, "probe", "NAME", store_text, &probe, NULL)->flags = OPTION_HIDDEN;
    bool json = parse_arguments_and_json(&parser, argc, argv);
    if (probe)
        run_probe(probe);

    json_t *findings = json ? json_array() : NULL;
    unsigned failed = 0;
    for (int i = 0; i < CHECK_COUNT; i++) {
        struct finding finding = run_check(&checks[i], &context, failed);
        failed |= finding.verdict == VERDICT_FAILED ? BIT(i) : 0;
        if (json)
            append_json(findings, finding_json(checks[i].name, &finding));
        else
            print_finding(checks[i].name, &finding);
    }
    if (json)
        print_json(object_json((const struct json_member[]){{"checks", findings}, {0}}));

    pb_free(context.status);
    channel_close(&context.channel);
    return failed & BIT(SOCKET) ? EX_UNAVAILABLE : failed ? EX_SOFTWARE : EX_OK;
}
