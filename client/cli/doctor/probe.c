/* A probe is another run of this program. It prints three lines: verdict, detail and fix. */
#include <inttypes.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "checks.h"
#include "client/channel/job_env.h"
#include "client/cli/base/child.h"
#include "client/cli/base/errors.h"
#include "client/cli/run/launch/environment.h"
#include "proto/values/text.h"
#include "proto/values/units.h"

#define FINDING_PREFIX "finding "
#define PARENT_VARIABLE "GPUBROKER_PROBE_PARENT"

static void export_parent_pid(void)
{
    setenv(PARENT_VARIABLE, format_text("%d", getpid()).text, true);
}

/* In the probe */

/* So that a probe that hangs keeps no lease. The parent may have exited already. */
static void exit_with_parent(void)
{
    const char *parent = getenv(PARENT_VARIABLE);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (parent && strtol(parent, NULL, 10) != getppid())
        _exit(EX_SOFTWARE);
}

static int match_preload_library(struct dl_phdr_info *library, size_t size, void *finding)
{
    (void)size;
    if (!strstr(library->dlpi_name, PRELOAD_LIBRARY))
        return 0;
    *(struct finding *)finding = OK_FINDING("%s loads", escaped(library->dlpi_name).text);
    return 1;
}

static struct finding probe_preloaded(void)
{
    struct finding finding = make_finding(VERDICT_FAILED, INSTALL_AGAIN,
                                          "the dynamic loader does not load " PRELOAD_LIBRARY);
    dl_iterate_phdr(match_preload_library, &finding);
    return finding;
}

static struct finding probe_preload(void)
{
    struct failure failure;
    if (!export_preload(&failure))
        return make_finding(VERDICT_FAILED, INSTALL_AGAIN, "%s", failure.problem.text);
    execl(own_path(), "gpubroker", "doctor", "--probe=preloaded", NULL);
    return make_finding(VERDICT_FAILED, INSTALL_AGAIN, "cannot run %s: %m",
                        escaped(own_path()).text);
}

/* `run` is started from a probe, so that it too exits with the doctor. */
static struct finding probe_run(void)
{
    export_parent_pid();
    execl(own_path(), "gpubroker", "run", format_text("--mem=%" PRId64 "M", JOB_BYTES / MIB).text,
          "--no-wait", "--name=doctor", "--", own_path(), "doctor", "--probe=job", NULL);
    return make_finding(VERDICT_FAILED, INSTALL_AGAIN, "cannot run %s: %m",
                        escaped(own_path()).text);
}

void run_probe(const char *name)
{
    static const struct {
        const char *name;
        struct finding (*probe)(void);
    } probes[] = {
        {"driver", probe_driver}, {"preload", probe_preload}, {"preloaded", probe_preloaded},
        {"buffer", probe_buffer}, {"run", probe_run},         {"job", probe_job},
    };
    exit_with_parent();
    for (size_t i = 0; i < sizeof(probes) / sizeof(*probes); i++) {
        if (strcmp(probes[i].name, name) != 0)
            continue;
        struct finding finding = probes[i].probe();
        printf(FINDING_PREFIX "%d\n%s\n%s\n", finding.verdict, finding.detail.text,
               finding.fix.text);
        fflush(stdout);
        _exit(finding.verdict == VERDICT_FAILED ? EX_SOFTWARE : EX_OK);
    }
    exit(fail_input("there is no probe %s", quoted(name).text));
}

/* In doctor */

static bool read_finding(char *output, struct finding *finding)
{
    char *rest = strstr(output, FINDING_PREFIX);
    const char *verdict = strsep(&rest, "\n"), *detail = strsep(&rest, "\n");
    const char *fix = strsep(&rest, "\n");
    if (fix)
        *finding =
            make_finding((enum verdict)(strtol(verdict + strlen(FINDING_PREFIX), NULL, 10) & 3),
                         fix, "%s", detail);
    return fix;
}

/* For a probe that printed no finding: `run` got no lease, or something crashed. */
static struct finding describe_exit(const struct child *child, const char *fix)
{
    struct shown_text message = escaped(child_last_message(child).text);
    if (child->code == EX_TEMPFAIL || child->code == EX_NOPERM)
        return make_finding(VERDICT_WARNING, TRY_WHEN_FREE, "not tried: %s", message.text);
    if (child->code > 128)
        return make_finding(VERDICT_FAILED, fix, "it crashed: %s", strsignal(child->code - 128));
    return make_finding(VERDICT_FAILED, fix, "%s",
                        *message.text ? message.text : "it ended, and printed no error");
}

struct finding run_in_probe(const struct check_context *context, const char *probe, const char *fix)
{
    const char *argv[] = {"gpubroker", "doctor", "--probe", probe, NULL};
    struct child child;
    struct problem problem;
    export_parent_pid();
    if (!child_start(&child, argv, "", 0, &problem))
        return make_finding(VERDICT_FAILED, "mount /proc, and check `ulimit -u`", "%s",
                            problem.text);

    int64_t deadline_ms = monotonic_ms() + context->timeout_ms;
    while (!child_reap(&child) && monotonic_ms() < deadline_ms)
        wait_for_children(deadline_ms);

    struct finding finding;
    if (child.pid) {
        child_kill(&child);
        finding =
            make_finding(VERDICT_FAILED,
                         "if `nvidia-smi` hangs too, so does the driver: look at `sudo dmesg`, and "
                         "reboot; if it is only slow, give a longer --timeout",
                         "no answer in %s", format_duration(context->timeout_ms).text);
    } else if (!read_finding(child.output, &finding)) {
        finding = describe_exit(&child, fix);
    }
    child_free(&child);
    return finding;
}
