gpubroker_unit_test(heap LINK lease_heap values)
gpubroker_unit_test(preload LINK preload_base)
