/* All that the runtime's headers need of the compiler's, which come in a much larger package. */
#pragma once

#define CUDARTAPI
#define __host__
#define __device__
#define __cudart_builtin__
#define __device_builtin__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
