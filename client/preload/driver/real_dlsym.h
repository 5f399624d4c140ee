/* The C library's dlsym, which this library's own hides. */
#pragma once

typedef void *dlsym_function(void *handle, const char *symbol);

/* Safe to call before a sanitizer is ready. */
dlsym_function *real_dlsym(void);
