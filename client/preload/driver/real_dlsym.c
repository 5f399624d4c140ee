/* Built without sanitizers, like the dlsym hook that calls it. */
#include <dlfcn.h>

#include "driver.h"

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
