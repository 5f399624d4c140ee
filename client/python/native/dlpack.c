/* DLPack tensors that keep a lease, in the layouts of DLPack 0.8 and 1.0. */
#include <stdbool.h>
#include <stdlib.h>

#include "lease_ref.h"

struct tensor {
    void *data;
    int32_t device_type, device;
    int32_t dimensions;
    uint8_t type_code, type_bits;
    uint16_t type_lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
};

struct managed {
    union {
        struct {
            struct tensor tensor;
            struct lease_ref *ref;
            void (*deleter)(struct managed *managed);
        } plain;
        struct {
            uint32_t major, minor;
            struct lease_ref *ref;
            void (*deleter)(struct managed *managed);
            uint64_t flags;
            struct tensor tensor;
        } versioned;
    };
    struct lease_ref *ref;
    int64_t shape_and_strides[];
};

/* CPython's functions, passed in so that this file needs none of its headers or symbols. */
static int (*capsule_is_valid)(void *capsule, const char *name);
static void *(*capsule_pointer)(void *capsule, const char *name);

EXPORTED void dlpack_start(void *is_valid, void *pointer)
{
    capsule_is_valid = is_valid;
    capsule_pointer = pointer;
}

/* A capsule keeps the address of its name, so that must not be a Python string's. */
EXPORTED const char *dlpack_name(bool versioned)
{
    return versioned ? "dltensor_versioned" : "dltensor";
}

static void delete_export(struct managed *managed)
{
    lease_ref_drop(managed->ref);
    free(managed);
}

EXPORTED struct managed *dlpack_export(struct lease_ref *ref, bool versioned, void *data,
                                       int type_code, int type_bits, int dimensions,
                                       const int64_t *shape)
{
    enum {
        DEVICE_CUDA = 2
    };
    struct managed *managed = calloc(1, sizeof(*managed) + 2 * sizeof(int64_t) * dimensions);
    if (!managed)
        return NULL;
    struct tensor tensor = {
        .data = data,
        .device_type = DEVICE_CUDA,
        .device = gpulease_device(ref->lease),
        .dimensions = dimensions,
        .type_code = (uint8_t)type_code,
        .type_bits = (uint8_t)type_bits,
        .type_lanes = 1,
        .shape = managed->shape_and_strides,
        .strides = managed->shape_and_strides + dimensions,
    };
    for (int64_t i = dimensions - 1, stride = 1; i >= 0; stride *= shape[i--]) {
        tensor.shape[i] = shape[i];
        tensor.strides[i] = stride;
    }

    lease_ref_add(ref);
    managed->ref = ref;
    if (versioned)
        managed->versioned = (__typeof__(managed->versioned)){1, 0, ref, delete_export, 0, tensor};
    else
        managed->plain = (__typeof__(managed->plain)){tensor, ref, delete_export};
    return managed;
}

/* A capsule that a consumer has taken over has been renamed, and is left alone. */
EXPORTED void dlpack_destroy_capsule(void *capsule)
{
    for (int versioned = 0; versioned <= 1; versioned++)
        if (capsule_is_valid(capsule, dlpack_name(versioned)))
            delete_export(capsule_pointer(capsule, dlpack_name(versioned)));
}
