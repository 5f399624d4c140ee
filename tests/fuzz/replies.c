/* What a broker might send, through the channel's framing and each command that shows it. */
#include <endian.h>
#include <locale.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/channel/channel.h"
#include "client/cli/base/call.h"
#include "client/cli/commands/commands.h"
#include "client/cli/quota/field.h"
#include "client/cli/quota/subcommands.h"
#include "messages.h"

static const struct view {
    const char *method;
    int (*main)(int argc, char **argv);
    const char *argument;
} views[] = {
    {"GetStatus", status_main, NULL},    {"Why", why_main, "1"},
    {"GetHistory", history_main, NULL},  {"ListQuotas", quota_list_main, NULL},
    {"GetQuota", quota_show_main, NULL}, {"GetQuotaHistory", quota_history_main, NULL},
};

static void *answer;

/* Replaces the command's own, which is then not linked. A second call gets an empty reply. */
void *call_broker(const char *method, const void *request)
{
    (void)request;
    const ProtobufCMethodDescriptor *described = protobuf_c_service_descriptor_get_method_by_name(
        &gpubroker__v1__broker__descriptor, method);
    void *response = answer ?: protobuf_c_message_unpack(described->output, NULL, 0, NULL);
    answer = NULL;
    return response;
}

/* It exits, rightly, on a kind of quota that only a newer broker has. */
/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
typeof(field_by_id) __real_field_by_id, __wrap_field_by_id;

const struct field *__wrap_field_by_id(PB(Field) id)
{
    return __real_field_by_id((PB(Field))(((unsigned)id - 1) % FIELD_COUNT + 1));
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

/* Unless it is `framed`, the bytes stand in for the frame's header too. */
static void *receive(ProtobufCBinaryData bytes, bool framed, const ProtobufCMessageDescriptor *type)
{
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    uint8_t header[13] = {1};
    memcpy(header + 1, &(uint64_t){htobe64(bytes.len + 4)}, 8);
    REQUIRE(write(ends[1], header, framed ? sizeof(header) : 0) >= 0);
    REQUIRE(write(ends[1], bytes.data, bytes.len) == (ssize_t)bytes.len);
    close(ends[1]);

    struct channel channel = {.fd = ends[0], .expected = type};
    struct failure failure = {0};
    void *response = NULL;
    bool received = channel_receive(&channel, &response, &failure);
    REQUIRE(received == (response != NULL) && received == (failure.code == PB_ENUM(CODE, OK)));
    close(ends[0]);
    return response;
}

static void show(const struct view *view, bool json)
{
    char *argv[4] = {"gpubroker"};
    int argc = 1;
    if (json)
        argv[argc++] = "--json";
    if (view->argument)
        argv[argc++] = (char *)view->argument;
    capture_output();
    view->main(argc, argv);
    require_plain_output();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const widths[] = {"1", "40", "80", "200"};
    if (size < sizeof(struct slot))
        return 0;
    const struct slot *slot = (const struct slot *)data;
    const ProtobufCMethodDescriptor *method = slot_method(slot);
    if (!method) {
        pb_free(receive(slot_body(slot), slot->choice & 1, &gpubroker__v1__lease__descriptor));
        return 0;
    }

    PB(Reply) reply = PB_INIT(REPLY);
    reply.body = slot_body(slot);
    uint8_t packed[2 * sizeof(*slot)];
    answer = receive((ProtobufCBinaryData){protobuf_c_message_pack(&reply.base, packed), packed},
                     true, method->output);
    setlocale(LC_CTYPE, slot->choice & 2 ? "C.UTF-8" : "C");
    setenv("COLUMNS", widths[slot->choice >> 2 & 3], true);
    for (size_t i = 0; answer && i < COUNT(views); i++)
        if (strcmp(views[i].method, method->name) == 0)
            show(&views[i], slot->choice & 1);
    pb_free(answer);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    srandom(seed);
    return mutate_slots(data, size, most < sizeof(struct slot) ? most : sizeof(struct slot), true);
}
