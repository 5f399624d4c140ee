/* The checks that `gpubroker doctor` runs. */
#pragma once

#include "client/channel/channel.h"
#include "finding.h"

#define READ_THE_LOG "see what the broker says in `journalctl -u gpubrokerd`"
#define INSTALL_AGAIN "install gpubroker again, readable by every user"
#define TRY_WHEN_FREE "try again when `gpubroker status` shows free memory and your quota allows it"

/* The size of the test job: enough for the largest CUDA context that has been seen. */
#define JOB_BYTES (INT64_C(2) << 30)

/* broker_checks.c */

struct check_context {
    struct channel channel;
    PB(GetStatusReply) *status; /* set once check_socket() has passed */
    int64_t timeout_ms;
};

struct finding check_socket(struct check_context *context);
struct finding check_versions(struct check_context *context);
struct finding check_cards(struct check_context *context);
struct finding check_database(struct check_context *context);

/* probe.c */

/* Uses another process, since a driver may hang or crash. `fix` is for a probe that crashes. */
struct finding run_in_probe(const struct check_context *context, const char *probe,
                            const char *fix);

/* What that process does: `gpubroker doctor --probe NAME`. */
_Noreturn void run_probe(const char *name);

/* cuda_probes.c */

struct finding probe_driver(void);
struct finding probe_buffer(void);
struct finding probe_job(void);
