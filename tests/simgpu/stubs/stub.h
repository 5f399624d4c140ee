/* Generated stand-ins for the calls that are not written out. `generate` says which. */
#pragma once

#include <stdatomic.h>
#include <stdio.h>

#define EXPORT __attribute__((visibility("default")))

/* Not inlined, since hundreds of copies would take seconds to compile. */
__attribute__((noinline, unused)) static int report_unsimulated(const char *what,
                                                                atomic_flag *reported, int error)
{
    if (!atomic_flag_test_and_set(reported))
        fprintf(stderr, "gpubroker-sim: %s is not simulated\n", what);
    return error;
}

/* Says so on stderr, the first time that this place is reached, and comes to `error`. */
#define UNSIMULATED(what, error)                        \
    ({                                                  \
        static atomic_flag reported = ATOMIC_FLAG_INIT; \
        report_unsimulated(what, &reported, error);     \
    })

/* A weak definition, which one that is written out replaces. Its C name clashes with no header. */
#define STUB(c_name, symbol)                                       \
    EXPORT int c_name(void) __asm__(symbol) __attribute__((weak)); \
    int c_name(void)

/* For a call whose result matters. */
#define REFUSED(symbol, error)              \
    STUB(stub_##symbol, #symbol)            \
    {                                       \
        return UNSIMULATED(#symbol, error); \
    }

/* For one that only computes on the device, or sets that up: like a kernel, it does nothing. */
#define IGNORED(symbol)          \
    STUB(stub_##symbol, #symbol) \
    {                            \
        return 0;                \
    }

/* For one that makes a handle, of which only such calls are ever told. */
#define MAKES_HANDLE(symbol)          \
    EXPORT int symbol(void **handle); \
    int symbol(void **handle)         \
    {                                 \
        *handle = (void *)(symbol);   \
        return 0;                     \
    }

/* For one that returns a number, such as a version. */
#define RETURNS(symbol, value) \
    EXPORT long symbol(void);  \
    long symbol(void)          \
    {                          \
        return value;          \
    }

/* For one that describes an error. A stand-in library has only the one. */
#define DESCRIBES(symbol)                   \
    EXPORT const char *symbol(void);        \
    const char *symbol(void)                \
    {                                       \
        return "the call is not simulated"; \
    }

/* For one that reports one number through its only argument. */
#define REPORTS(symbol, value)      \
    EXPORT int symbol(int *answer); \
    int symbol(int *answer)         \
    {                               \
        *answer = value;            \
        return 0;                   \
    }

/* For one that reports the major, minor or patch version, as `part` is 0, 1 or 2. */
#define REPORTS_VERSION(symbol, ...)                    \
    EXPORT int symbol(unsigned part, int *answer);      \
    int symbol(unsigned part, int *answer)              \
    {                                                   \
        *answer = (const int[]){__VA_ARGS__}[part % 3]; \
        return 0;                                       \
    }
