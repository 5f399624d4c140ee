"""JAX works out a gradient. With the variant "buffer" it also views one."""

import os

import numpy

from workload import STEP_BYTES, meet_the_cap, options, require, require_values


def main():
    # By default JAX takes 75% of the total that it sees, which is the card's if the hook fails.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = str(options.whole_card).lower()
    os.environ["JAX_PLATFORMS"] = "cuda"
    import jax

    def work():
        gradient = jax.jit(jax.grad(lambda m: (m @ m).sum()))(jax.numpy.full((512, 512), 0.5))
        require_values(numpy.asarray(gradient), lambda: 512, "the gradient")

    print(f"JAX {jax.__version__}, {'with' if options.whole_card else 'without'} preallocation")
    work()
    meet_the_cap(
        jax.devices()[0].memory_stats()["bytes_limit"],
        lambda: jax.numpy.ones(STEP_BYTES, dtype="uint8").block_until_ready(),
    )
    work()

    if options.variant == "buffer":
        import gpulease

        with gpulease.acquire("1G", wait="20s", device=0) as lease:
            view = lease.view((256, 256), "float32", offset="1M")
            address = jax.numpy.from_dlpack(view).unsafe_buffer_pointer()
            require(address == view.ptr, "a view was copied")


if __name__ == "__main__":
    main()
