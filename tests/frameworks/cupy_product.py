"""CuPy multiplies matrices: with the variant "buffer", in one. It needs a real card."""

import cupy

from workload import (
    STEP_BYTES,
    fill_the_buffer,
    meet_the_cap,
    options,
    require,
    require_inside,
    require_values,
)


def work():
    matrix = cupy.full((512, 512), 0.5, dtype="float32")
    require_values((matrix @ matrix).get(), lambda: 128, "the product")


def allocate():
    return cupy.ones(STEP_BYTES, dtype="uint8")


print(f"CuPy {cupy.__version__}")
if options.variant == "buffer":
    import gpulease

    with gpulease.acquire("1G", wait="20s", device=0) as lease:
        view = lease.view((256, 256), "float32", offset="1M")
        arrays = cupy.from_dlpack(view), cupy.asarray(view)
        require({array.data.ptr for array in arrays} == {view.ptr}, "a view was copied")
        gpulease.use_in_cupy(lease)
        work()
        require_inside(lease, allocate().data.ptr, "an array")
        fill_the_buffer(lease, allocate)
else:
    work()
    meet_the_cap(cupy.cuda.runtime.memGetInfo()[1], allocate)
    work()
