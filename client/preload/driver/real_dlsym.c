/* Built without sanitizers, like the dlsym hook that calls it. */
#include "real_dlsym.h"

#include <dlfcn.h>

#ifdef __aarch64__
#define FIRST_GLIBC "GLIBC_2.17"
#else
#define FIRST_GLIBC "GLIBC_2.2.5"
#endif

dlsym_function *real_dlsym(void)
{
    static dlsym_function *_Atomic function;
    if (!function)
        function = (dlsym_function *)dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);
    return function;
}
