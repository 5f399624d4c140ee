#include "messages.h"

#include <string.h>
#include <sys/param.h>

#include "proto/contract.h"
#include "proto/values/units.h"

enum {
    MOST_DEPTH = 4
};

/* What does not fit is dropped. */
static void put(struct slot *slot, const void *bytes, size_t length)
{
    length = MIN(length, sizeof(slot->body) - slot->length);
    memcpy(slot->body + slot->length, bytes, length);
    slot->length += length;
}

static void put_varint(struct slot *slot, uint64_t value)
{
    do {
        put(slot, &(uint8_t){(value & 127) | (value > 127 ? 128 : 0)}, 1);
    } while (value >>= 7);
}

static void put_bytes(struct slot *slot, uint64_t id, const void *bytes, size_t length)
{
    put_varint(slot, id << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
    put_varint(slot, length);
    put(slot, bytes, length);
}

static uint64_t any_number(const char *name)
{
    static const int64_t edges[] = {-1,         1000,      61001,           61002,     INT32_MAX,
                                    UINT32_MAX, MAX_BYTES, MAX_DURATION_MS, INT64_MAX, INT64_MIN};
    if (random() % 8 == 0)
        return (uint64_t)PICK(edges) + (uint64_t)(random() % 3 - 1);
    if (strstr(name, "bytes"))
        return (uint64_t)(random() % 16 * MIB) << random() % 3 * 5;
    return (uint64_t)(strstr(name, "_ms") ? random() % HOUR_MS : random() % 5);
}

static void put_message(struct slot *slot, const ProtobufCMessageDescriptor *type, int depth);

static void put_field(struct slot *slot, const ProtobufCFieldDescriptor *field, int depth)
{
    static const char *const texts[] = {"0", "1", "a", "b", "GPU-1", "\033[2J\n", "\xff", "\u754c"};
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        struct slot inner = {0};
        put_message(&inner, field->descriptor, depth + 1);
        put_bytes(slot, field->id, inner.body, inner.length);
    } else if (field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_BYTES) {
        struct slot text = {0};
        const char *word = PICK(texts);
        for (long copies = random() % 16 ? 1 : random() % 200; copies > 0; copies--)
            put(&text, word, strlen(word));
        put_bytes(slot, field->id, text.body, text.length);
    } else {
        put_varint(slot, (uint64_t)field->id << 3 | PROTOBUF_C_WIRE_TYPE_VARINT);
        put_varint(slot, any_number(field->name));
    }
}

static void put_message(struct slot *slot, const ProtobufCMessageDescriptor *type, int depth)
{
    long one_in = 1 + random() % 4;
    for (unsigned i = 0; depth < MOST_DEPTH && i < type->n_fields; i++)
        if (random() % one_in == 0)
            put_field(slot, &type->fields[i], depth);
}

const ProtobufCMethodDescriptor *slot_method(const struct slot *slot)
{
    const ProtobufCServiceDescriptor *service = &gpubroker__v1__broker__descriptor;
    unsigned index = slot->method % (service->n_methods + 1);
    return index < service->n_methods ? &service->methods[index] : NULL;
}

ProtobufCBinaryData slot_body(const struct slot *slot)
{
    return (ProtobufCBinaryData){MIN(slot->length, sizeof(slot->body)), (uint8_t *)slot->body};
}

static const ProtobufCMessageDescriptor *slot_type(const struct slot *slot, bool replies)
{
    const ProtobufCMethodDescriptor *method = slot_method(slot);
    if (method)
        return replies ? method->output : method->input;
    return replies ? &gpubroker__v1__reply__descriptor : &gpubroker__v1__call__descriptor;
}

/* A field that comes again replaces the first, unless it is repeated. */
static void change_slot(struct slot *slot, bool replies)
{
    const ProtobufCMessageDescriptor *type = slot_type(slot, replies);
    slot->length = slot_body(slot).len;
    if (random() % 8 == 0)
        slot->choice = (uint8_t)random();
    else if (random() % 3 == 0 || type->n_fields == 0)
        slot->length = LLVMFuzzerMutate(slot->body, slot->length, sizeof(slot->body));
    else
        put_field(slot, &type->fields[random() % type->n_fields], 0);
}

size_t mutate_slots(uint8_t *data, size_t size, size_t most, bool replies)
{
    struct slot *slots = (struct slot *)data;
    size_t count = size / sizeof(*slots), room = most / sizeof(*slots);
    if (room == 0)
        return size;
    if (count > 0 && random() % 2) {
        change_slot(&slots[(size_t)random() % count], replies);
        return size;
    }

    if (count == room || (count > 0 && random() % 3 == 0)) {
        size_t gone = (size_t)random() % count--;
        memmove(&slots[gone], &slots[gone + 1], (count - gone) * sizeof(*slots));
        if (count > 0 && random() % 2)
            return count * sizeof(*slots);
    }
    struct slot *slot = &slots[count];
    *slot = (struct slot){.method = (uint8_t)random(), .choice = (uint8_t)random()};
    if (count > 0 && random() % 4 == 0)
        *slot = slots[(size_t)random() % count];
    else
        put_message(slot, slot_type(slot, replies), 0);
    return (count + 1) * sizeof(*slots);
}
