#include "driver.h"

void *cuda_library, *nvml_library;

bool load_cuda(void)
{
    cuda_library = dlopen("libcuda.so.1", RTLD_NOW);
    return cuda_library;
}

bool load_nvml(void)
{
    nvml_library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    return nvml_library;
}
