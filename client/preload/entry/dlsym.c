/*
 * The dlsym hook. Sanitizers call it before they are ready, so this file is built without them, and
 * calls nothing that they intercept: not even strcmp.
 */
#include <dlfcn.h>

#include "client/preload/driver/driver.h"
#include "client/preload/hooks/visible_devices.h"
#include "hook_table.h"

/* The first form of NVML's start-up call. NVIDIA's header and bindings use later forms. */
#define OLD_NVML_INIT "nvmlInit"

/*
 * The C library tells from the return address who is asking, for RTLD_NEXT and RTLD_DEFAULT. So the
 * hook must jump to it and leave no frame behind, which no C compiler promises.
 */
#if defined(__x86_64__)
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

static bool strings_equal(const char *a, const char *b)
{
    for (; *a == *b; a++, b++)
        if (!*a)
            return true;
    return false;
}

static const struct hook *find_hook(const char *symbol)
{
    if (symbol[0] == 'c' || symbol[0] == 'n')
        for (const struct hook *hook = hooks; hook->symbol; hook++)
            if (strings_equal(hook->symbol, symbol))
                return hook;
    return NULL;
}

static void *dlsym_hooked(void *handle, const char *symbol)
{
    const struct hook *hook = find_hook(symbol);
    void *real = real_function(hook->call);
    void *found = real_dlsym()(handle, symbol);

    /* A program that probes for the driver, or for a new call, must not find only the hook. */
    if (found == hook->function && !real) {
        /* Volatile, since after a tail call "next" would count from the program. */
        void *volatile next = real_dlsym()(RTLD_NEXT, symbol);
        return next;
    }
    return found && found == real ? hook->function : found;
}

/*
 * PyTorch looks this symbol up each time that it counts cards. If it is missing, PyTorch asks CUDA
 * and says nothing, whereas a call that failed would make it warn.
 */
static void *dlsym_old_nvml_init(void *handle, const char *symbol)
{
    /* A look-up that really fails, because ctypes goes on to read dlerror(). */
    const char *missing = OLD_NVML_INIT " (hidden by gpubroker, so that PyTorch asks CUDA)";
    return real_dlsym()(handle, pytorch_would_miscount() ? missing : symbol);
}

dlsym_function *route_dlsym(void *handle, const char *symbol);

/*
 * Returns the function that is to answer. RTLD_NEXT needs no help: from an object that is loaded
 * before this library, it finds the exported hook.
 */
__attribute__((used)) dlsym_function *route_dlsym(void *handle, const char *symbol)
{
    if (handle == RTLD_NEXT)
        return real_dlsym();
    if (handle != RTLD_DEFAULT && strings_equal(symbol, OLD_NVML_INIT))
        return dlsym_old_nvml_init;
    return find_hook(symbol) ? dlsym_hooked : real_dlsym();
}
