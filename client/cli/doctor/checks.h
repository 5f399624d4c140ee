/* doctor's checks. */
#pragma once

#include "client/channel/channel.h"
#include "finding.h"

#define READ_THE_LOG "see what the broker says in `journalctl -u gpubrokerd`"
#define INSTALL_AGAIN "install gpubroker again, readable by every user"
#define TRY_WITH_ROOM \
    "try again when `gpubroker status` and `gpubroker quota show` have room for it"

/* The job has room for a context of any size that has been seen. */
#define JOB_BYTES (INT64_C(2) << 30)

/* of_broker.c */

struct patient {
    struct channel channel;
    PB(GetStatusReply) *status; /* once the socket has passed */
    int64_t timeout_ms;
};

struct finding check_socket(struct patient *patient);
struct finding check_versions(struct patient *patient);
struct finding check_cards(struct patient *patient);
struct finding check_database(struct patient *patient);

/* probe.c: each runs one of the probes below in another process, since a driver may hang or crash.
 */

struct finding check_driver(struct patient *patient);
struct finding check_preload(struct patient *patient);
struct finding check_buffer(struct patient *patient);
struct finding check_job(struct patient *patient);

/* The other end: `gpubroker doctor --probe NAME`. */
_Noreturn void run_probe(const char *name);

/* of_cuda.c */

struct finding probe_driver(void);
struct finding probe_buffer(void);
struct finding probe_job(void);
