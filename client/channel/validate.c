#include "validate.h"

#include <string.h>

#include "proto/contract.h"

#define MAX_REPLY_SIZE_BYTES (8 * MAX_BYTES)
#define MAX_REPLY_TIME_MS (UINT64_C(1) << 56)

static bool ends_with(const char *name, const char *unit)
{
    size_t length = strlen(name);
    return length >= strlen(unit) && strcmp(name + length - strlen(unit), unit) == 0;
}

static bool is_valid_number(const char *name, uint64_t value)
{
    if (ends_with(name, "bytes"))
        return value <= MAX_REPLY_SIZE_BYTES;
    /* A moment that a caller chose may be before 1970. */
    return !ends_with(name, "_ms") || value + MAX_REPLY_TIME_MS <= 2 * MAX_REPLY_TIME_MS;
}

static bool has_required_parts(const ProtobufCMessage *message)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    if (type == &gpubroker__v1__lease__descriptor)
        return ((const PB(Lease) *)message)->n_gpus <= MAX_LEASE_GPUS;
    if (type == &gpubroker__v1__get_quota_reply__limit__descriptor)
        return ((const PB(GetQuotaReply__Limit) *)message)->rule;
    if (type == &gpubroker__v1__quota_changes__change__descriptor)
        return ((const PB(QuotaChanges__Change) *)message)->subject;
    if (type == &gpubroker__v1__list_quotas_reply__descriptor) {
        const PB(ListQuotasReply) *list = (const PB(ListQuotasReply) *)message;
        for (size_t i = 0; i < list->n_rules; i++)
            if (!list->rules[i]->subject)
                return false;
    }
    return true;
}

static bool is_valid_field(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
    const void *values = (const char *)message + field->offset;
    const void *quantifier = (const char *)message + field->quantifier_offset;
    size_t count = 1;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        values = *(void *const *)values;
        count = *(const size_t *)quantifier;
    } else if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
        count = *(const uint32_t *)quantifier == field->id;
    }

    bool is_number = field->type == PROTOBUF_C_TYPE_INT64 || field->type == PROTOBUF_C_TYPE_UINT64;
    for (size_t i = 0; i < count; i++) {
        if (is_number && !is_valid_number(field->name, ((const uint64_t *)values)[i]))
            return false;
        const ProtobufCMessage *inner =
            field->type == PROTOBUF_C_TYPE_MESSAGE ? ((ProtobufCMessage *const *)values)[i] : NULL;
        if (inner && !response_is_valid(inner))
            return false;
    }
    return true;
}

bool response_is_valid(const ProtobufCMessage *response)
{
    for (unsigned i = 0; i < response->descriptor->n_fields; i++)
        if (!is_valid_field(response, &response->descriptor->fields[i]))
            return false;
    return has_required_parts(response);
}
