"""Real PyTorch in a buffer, through gpulease.use_in_torch. Each program asserts for itself."""

import re
import textwrap

import pytest

from harness import python
from harness.frameworks import ALLOCATORS, TORCH_PREAMBLE
from harness.install import SOURCE

pytestmark = pytest.mark.frameworks

HELPERS = """
def inside(lease, tensor):
    return 0 <= tensor.data_ptr() - lease.ptr < lease.nbytes
"""


@pytest.fixture
def check(new_framework_machine):
    """The broker holds all that is not leased, so whatever is allocated outside the lease fails."""
    machine = new_framework_machine("24G")
    machine.start_broker(own="all", headroom="0")

    def run(code, env=None):
        program = python.PREAMBLE + TORCH_PREAMBLE + HELPERS + textwrap.dedent(code)
        done = machine.run("python", "-c", f"{program}\nprint('checked')", env=env)
        assert (done.stdout, done.stderr) == ("checked\n", "")

    return run


def test_the_readmes_example_has_its_gradients_in_the_lease(check):
    (example,) = re.findall(r"```python\n(.*?)```", (SOURCE / "README.md").read_text(), re.DOTALL)
    check(f"""
Model = lambda: torch.nn.Linear(8192, 8192)
batch = torch.ones(64, 8192)
{example}
    assert all(inside(lease, each) and inside(lease, each.grad) for each in model.parameters())
assert torch.autograd.is_multithreading_enabled()
""")


def test_what_was_freed_makes_room_for_something_larger(check):
    check("""
        with gpulease.acquire("1G") as lease:
            for empty_cache in torch.cuda.empty_cache, lambda: None:
                with gpulease.use_in_torch(lease):
                    tensor(600 / 1024)
                    empty_cache()
                    assert inside(lease, tensor(700 / 1024))
                    assert tensor(1).data_ptr() == lease.ptr
                    assert isinstance(raised(tensor, 1.01), torch.OutOfMemoryError)
                    assert inside(lease, torch.ones(1, device="cuda"))
        await_none_held()
    """)


@pytest.mark.parametrize("workspaces_kept", ["0", "1"])
def test_a_lease_ends_after_a_product_of_matrices(check, workspaces_kept):
    code = """
        with gpulease.acquire("1G") as lease, gpulease.use_in_torch(lease):
            torch.ones(64, 64, device="cuda") @ torch.ones(64, 64, device="cuda")
        await_none_held()
    """
    check(code, env={"TORCH_CUBLAS_WORKSPACE_CACHE": workspaces_kept})


def test_a_tensor_keeps_its_lease_after_the_release(check):
    check("""
        with gpulease.acquire("1G") as lease, gpulease.use_in_torch(lease):
            tensor(0.6)
            large, kept = tensor(0.7), torch.arange(4).cuda()
        assert kept.tolist() == [0, 1, 2, 3] and held() == [lease.id]
        del large, kept
        torch.cuda.empty_cache()
        await_none_held()
    """)


def test_many_short_blocks_share_their_segments(check):
    check("""
        with gpulease.acquire("64M") as lease:
            results = []
            for _ in range(1000):
                with gpulease.use_in_torch(lease):
                    results.append(torch.ones(3, device="cuda"))
            assert lease.available == 62 * MIB
    """)


def test_blocks_can_nest_and_be_open_on_several_threads(check):
    check("""
        from concurrent.futures import ThreadPoolExecutor

        def allocate(lease):
            with gpulease.use_in_torch(lease):
                return tensor(0.01)

        outer, inner = gpulease.acquire("1G"), gpulease.acquire("1G")
        with gpulease.use_in_torch(outer), ThreadPoolExecutor() as threads:
            assert inside(inner, allocate(inner)) and inside(outer, allocate(outer))
            assert inside(outer, threads.submit(allocate, outer).result())
            assert inside(outer, tensor(0.01))
    """)


def test_what_another_open_block_has_freed_makes_room_too(check):
    check("""
        from concurrent.futures import ThreadPoolExecutor

        def allocate(gib):
            with gpulease.use_in_torch(lease):
                return inside(lease, tensor(gib))

        with gpulease.acquire("1G") as lease, ThreadPoolExecutor(3) as threads:
            for on_a_thread in False, True:
                with gpulease.use_in_torch(lease):
                    tensor(0.6)
                    assert threads.submit(allocate, 0.7).result() if on_a_thread else allocate(0.7)
                    tensor(0.8)
            assert all(threads.map(allocate, [0.001 * (n % 150 + 1) for n in range(600)]))
        await_none_held()
    """)


def test_room_is_made_again_if_another_thread_has_filled_it_with_cache(check):
    check("""
        from concurrent.futures import ThreadPoolExecutor
        from gpulease import _native, _torch

        def allocate(gib):
            with gpulease.use_in_torch(lease):
                return inside(lease, tensor(gib))

        @ctypes.CFUNCTYPE(None)
        def make_room_and_be_overtaken():
            _torch._empty_cache()
            if len(overtaken) < 10:
                overtaken.extend(other_thread.map(allocate, [0.5, 0.45]))  # which unhooks this
                _native.lib.torch_on_full_lease(make_room_and_be_overtaken)

        overtaken = []
        with gpulease.acquire("1G") as lease, ThreadPoolExecutor(1) as other_thread:
            with gpulease.use_in_torch(lease):
                tensor(0.6)
                _native.lib.torch_on_full_lease(make_room_and_be_overtaken)
                assert inside(lease, tensor(0.7))
        assert overtaken == [True] * 10
        await_none_held()
    """)


def test_an_allocator_that_would_pass_the_lease_by_is_refused(check):
    code = """
        with gpulease.acquire("1G") as lease:
            error = raised(gpulease.use_in_torch(lease).__enter__)
        assert isinstance(error, gpulease.Invalid) and "backend:cudaMallocAsync" in str(error)
    """
    check(code, env=ALLOCATORS["async"])
