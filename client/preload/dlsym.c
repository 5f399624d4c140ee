/*
 * The dlsym hook. Sanitizers call it before they are ready, so this file is built without them, and
 * calls nothing that they intercept: not even strcmp.
 */
#include <dlfcn.h>
#include <stdatomic.h>

#include "doors.h"

/*
 * The C library tells from the return address who is asking, for RTLD_NEXT and RTLD_DEFAULT. So the
 * hook must jump to it and leave no frame behind, which no C compiler promises.
 */
#if defined(__x86_64__)
#define FIRST_GLIBC "GLIBC_2.2.5"
#define JUMP_TO_ROUTE                 \
    "endbr64\n"                       \
    "push %rdi\n"                     \
    ".cfi_adjust_cfa_offset 8\n"      \
    "push %rsi\n"                     \
    "push %rsi\n" /* for alignment */ \
    ".cfi_adjust_cfa_offset 16\n"     \
    "call route_dlsym\n"              \
    "pop %rsi\n"                      \
    "pop %rsi\n"                      \
    "pop %rdi\n"                      \
    ".cfi_adjust_cfa_offset -24\n"    \
    "jmp *%rax\n"
#elif defined(__aarch64__)
#define FIRST_GLIBC "GLIBC_2.17"
#define JUMP_TO_ROUTE             \
    "hint 34\n" /* bti c */       \
    "stp x29, x30, [sp, #-32]!\n" \
    ".cfi_def_cfa_offset 32\n"    \
    ".cfi_offset x29, -32\n"      \
    ".cfi_offset x30, -24\n"      \
    "stp x0, x1, [sp, #16]\n"     \
    "bl route_dlsym\n"            \
    "mov x16, x0\n"               \
    "ldp x0, x1, [sp, #16]\n"     \
    "ldp x29, x30, [sp], #32\n"   \
    ".cfi_def_cfa_offset 0\n"     \
    ".cfi_restore x29\n"          \
    ".cfi_restore x30\n"          \
    "br x16\n"
#else
#error "The dlsym hook is written for x86-64 and aarch64."
#endif

__asm__(".pushsection .text\n"
        ".p2align 4\n"
        ".globl dlsym\n"
        ".type dlsym, %function\n"
        "dlsym:\n"
        ".cfi_startproc\n" JUMP_TO_ROUTE ".cfi_endproc\n"
        ".size dlsym, . - dlsym\n"
        ".popsection\n");

dlsym_function *real_dlsym(void)
{
    static dlsym_function *_Atomic function;
    if (!function)
        function = (dlsym_function *)dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);
    return function;
}

static bool same_text(const char *a, const char *b)
{
    for (; *a == *b; a++, b++)
        if (!*a)
            return true;
    return false;
}

enum call hooked_call(const char *symbol)
{
    if (symbol[0] == 'c' || symbol[0] == 'n')
        for (int call = 0; call < CALL_COUNT; call++)
            if (call_rows[call].hook && same_text(call_rows[call].symbol, symbol))
                return call;
    return CALL_COUNT;
}

dlsym_function *route_dlsym(void *handle, const char *symbol);

/* RTLD_NEXT is left alone: from before this library it finds the exported hook by itself. */
__attribute__((used)) dlsym_function *route_dlsym(void *handle, const char *symbol)
{
    if (handle == RTLD_NEXT)
        return real_dlsym();
    if (handle != RTLD_DEFAULT && same_text(symbol, OLD_NVML_INIT))
        return dlsym_old_nvml_init;
    return hooked_call(symbol) == CALL_COUNT ? real_dlsym() : dlsym_hooked;
}
