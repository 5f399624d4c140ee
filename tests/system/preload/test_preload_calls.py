"""The finer points of each family of calls, through NVIDIA's own Python bindings."""

import pytest

from harness import GIB, MIB, phrase, wait_until
from harness.preload import OUT_OF_MEMORY, Shell, give_up, said

LEFT = 2 * GIB - 300 * MIB


@pytest.fixture
def shell(machine, broker):
    return Shell(machine, "--mem 2G").do("start()")


def test_destroying_a_context_frees_its_blocks_and_no_others(shell):
    shell.do("kept = cu.MemAlloc(100 * MIB)", "context = cu.CtxCreate(None, 0, 0)")
    shell.do("cu.MemAlloc(200 * MIB)", "cu.MemAlloc(1)", "cu.MemAllocManaged(50 * MIB, 1)")
    shell.do("handle = new_handle(20 * MIB)", "pooled = cu.MemAllocAsync(32 * MIB, 0)")
    assert shell("free()") == LEFT - (100 + 300 + 200 + 2 + 50 + 20 + 32) * MIB
    shell.do("cu.CtxDestroy(context)")
    assert shell("free()") == LEFT - (100 + 20 + 32) * MIB

    shell.do("cu.CtxDetach(cu.CtxCreate(None, 0, 0))")
    shell.do("first_form = ctypes.CDLL('libcuda.so.1').cuCtxDestroy")
    assert shell("first_form(ctypes.c_void_p(int(cu.CtxCreate(None, 0, 0))))") == 0
    shell.do("start()")
    assert shell("free()") == LEFT - (100 + 20 + 32) * MIB


def test_the_primary_context_is_counted_once_and_until_its_last_release(shell):
    shell.do("cu.MemAlloc(GIB)", "start()", "cu.DevicePrimaryCtxRelease(0)")
    assert shell("free()") == LEFT - GIB
    for ending in ("Release", "Reset"):
        shell.do(f"cu.DevicePrimaryCtx{ending}(0)", "start()")
        assert shell("free()") == LEFT
        shell.do(f"cu.MemAlloc({LEFT})")


def test_a_context_that_does_not_fit_is_refused_as_one(shell):
    shell.do(f"cu.MemAlloc({LEFT - 200 * MIB})")
    assert shell("cu.CtxCreate(None, 0, 0)") == OUT_OF_MEMORY
    give_up(shell.process)
    assert said(shell.process, "a CUDA context of 300 MiB would go past")


def test_a_contexts_limits_are_drawn_and_capped(shell):
    shell.do("heap = d.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE", "least = cu.CtxGetLimit(heap)")
    assert shell("cu.CtxSetLimit(heap, 2 * GIB)") == OUT_OF_MEMORY
    shell.do("cu.CtxSetLimit(heap, least + GIB)")
    assert shell("free()") == LEFT - GIB
    shell.do("cu.CtxSetLimit(heap, least)")
    assert shell("free()") == LEFT


def test_calls_that_the_driver_rejects_change_nothing(shell):
    shell.do("block = int(cu.MemAlloc(GIB))", "address = mapped([new_handle(4 * MIB)], 4 * MIB)")
    for line in (
        "cu.MemAlloc(0)",
        "cu.MemFree(block + 256)",
        "cu.IpcCloseMemHandle(block)",
        "cu.MemAllocPitch(MIB, 100, 3)",
        "new_handle(100 * MIB + 1)",
        "cu.MemUnmap(address, 2 * MIB)",
    ):
        assert shell(line) == "CUDA_ERROR_INVALID_VALUE", line
    for line in ("cu.MemAlloc(2**64 - 1)", "cu.MemAllocPitch(2**40, 2**40, 4)"):
        assert shell(line) == OUT_OF_MEMORY, line
    assert shell("free()") == LEFT - GIB - 4 * MIB
    shell.do("cu.MemFree(block)")
    assert shell("free()") == LEFT - 4 * MIB


def test_a_pool_keeps_the_threshold_that_the_program_set_and_is_trimmed_before_a_refusal(shell):
    shell.do("pool = cu.DeviceGetDefaultMemPool(0)", "cu.MemFreeAsync(cu.MemAllocAsync(GIB, 0), 0)")
    assert shell("cu.MemPoolGetAttribute(pool, THRESHOLD)") == 0
    shell.do("cu.CtxSynchronize()")
    assert shell("free()") == LEFT

    shell.do("cu.MemPoolSetAttribute(pool, THRESHOLD, d.cuuint64_t(2 * GIB))")
    assert shell("cu.MemPoolGetAttribute(pool, THRESHOLD)") == 2 * GIB
    shell.do("cu.MemFreeAsync(cu.MemAllocAsync(GIB, 0), 0)", "cu.CtxSynchronize()")
    assert shell("free()") == LEFT - GIB
    shell.do(f"cu.MemAlloc({LEFT})")
    assert not said(shell.process, phrase("out of memory"))


def test_a_destroyed_pool_is_charged_until_its_last_block_is_freed(shell):
    shell.do("pool = new_pool()", "block = cu.MemAllocFromPoolAsync(GIB, pool, 0)")
    shell.do("cu.MemPoolDestroy(pool)")
    assert shell("cu.MemAlloc(GIB)") == OUT_OF_MEMORY
    shell.do("cu.MemFree(block)", "cu.CtxSynchronize()")
    assert shell("free()") == LEFT


def test_a_pools_own_limit_is_an_error_and_no_pause(shell):
    shell.do("pool = new_pool(max_size=64 * MIB)")
    assert shell("cu.MemAllocFromPoolAsync(128 * MIB, pool, 0)") == OUT_OF_MEMORY
    assert not said(shell.process, "paused")


def test_an_allocation_is_charged_to_its_streams_card(machine, broker):
    shell = Shell(machine, "--mem 2G,1G").do("start(1)", "stream = cu.StreamCreate(0)", "start(0)")
    assert shell("cu.MemAllocAsync(GIB, stream)") == OUT_OF_MEMORY
    shell.do("cu.MemAllocAsync(512 * MIB, stream)")
    assert shell("free()") == LEFT
    assert shell.do("start(1)")("free()") == 212 * MIB


def test_a_captured_allocation_takes_nothing_until_its_graph_is_launched(shell):
    shell.do("stream = cu.StreamCreate(1)", "cu.MemFreeAsync(cu.MemAllocAsync(MIB, 0), 0)")
    shell.do("cu.CtxSynchronize()", "cu.StreamBeginCapture(stream, CAPTURE_GLOBAL)")
    shell.do("cu.MemFreeAsync(cu.MemAllocAsync(GIB, stream), stream)")
    assert shell("free()") == LEFT
    shell.do("graph = cu.GraphInstantiate(cu.StreamEndCapture(stream), 0)")

    shell.do("block = cu.MemAlloc(GIB)")
    assert shell("cu.GraphLaunch(graph, stream)") == OUT_OF_MEMORY
    shell.do("cu.MemFree(block)", *3 * ["cu.GraphLaunch(graph, stream)"], "cu.CtxSynchronize()")
    assert shell("free()") == LEFT - GIB
    shell.do(f"cu.MemAlloc({LEFT})")
    assert shell("cu.GraphLaunch(graph, stream)") == OUT_OF_MEMORY


def test_an_upload_at_instantiation_is_capped(shell):
    shell.do("stream = cu.StreamCreate(1)", "cu.StreamBeginCapture(stream, CAPTURE_GLOBAL)")
    shell.do("cu.MemAllocAsync(GIB, stream)", "graph = cu.StreamEndCapture(stream)")
    shell.do("params = d.CUDA_GRAPH_INSTANTIATE_PARAMS()", "params.flags = 2")
    shell.do("block = cu.MemAlloc(GIB)")
    assert shell("cu.GraphInstantiateWithParams(graph, params)") == OUT_OF_MEMORY
    shell.do("cu.MemFree(block)", "cu.GraphInstantiateWithParams(graph, params)")
    assert shell("free()") == LEFT - GIB


def test_virtual_memory_is_charged_while_any_handle_or_mapping_remains(shell):
    shell.do("handles = [new_handle(100 * MIB) for _ in range(3)]")
    shell.do("address = mapped(handles, 100 * MIB)", "[cu.MemRelease(h) for h in handles]")
    assert shell("cu.MemAlloc(1500 * MIB)") == OUT_OF_MEMORY
    shell.do("again = cu.MemRetainAllocationHandle(address + 150 * MIB)")
    shell.do("cu.MemUnmap(address, 300 * MIB)")
    assert shell("free()") == LEFT - 100 * MIB
    shell.do("cu.MemRelease(again)")
    assert shell("free()") == LEFT


@pytest.mark.parametrize(
    "allocate",
    [
        "new_handle({size}, {place})",
        "cu.MemAllocFromPoolAsync({size}, new_pool({place}), 0)",
        "cu.MemAllocFromPoolAsync({size}, pool_at(cu.MemGetDefaultMemPool, {place}), 0)",
        "cu.MemAllocFromPoolAsync({size}, pool_at(cu.MemGetMemPool, {place}), 0)",
    ],
)
def test_memory_in_a_locality_domain_is_charged_to_its_card(new_machine, allocate):
    machine = new_machine(driver=13050)
    machine.start_broker()
    shell = Shell(machine, "--mem 12G,2G").do("start(1)")
    for place in (1, 0), (1, 1), 1:
        assert shell(allocate.format(size=8 * GIB, place=place)) == OUT_OF_MEMORY
    shell.do(allocate.format(size=GIB, place=(1, 1)), allocate.format(size=8 * GIB, place=(0, 1)))
    assert shell("free()") == LEFT - GIB
    assert shell(allocate.format(size=2 * MIB, place=(1, 2))) == "CUDA_ERROR_INVALID_VALUE"


def test_memory_on_the_host_is_not_charged(shell):
    shell.do("new_handle(4 * GIB, device=None)")
    assert shell("free()") == LEFT


@pytest.mark.parametrize("charge", ["exporter", "importer", "both"])
def test_memory_shared_within_a_job_is_charged_once(new_machine, charge):
    machine = new_machine("8G", charge=charge)
    broker = machine.start_broker(margin="0")
    owner = Shell(machine, "--mem 4G").do("start()", "block = cu.MemAlloc(GIB)")
    guest = owner.sibling(machine).do("start()")
    left = 4 * GIB - 600 * MIB - GIB

    handle = owner("export_ipc(block)")
    guest.do(f"address = open_ipc({handle!r})", f"open_ipc({handle!r})")
    assert (guest("free()"), owner("free()")) == (left, left)
    guest.do("cu.IpcCloseMemHandle(address)")
    assert guest("free()") == left
    guest.do("cu.IpcCloseMemHandle(address)")

    owner.do("fd = cu.MemExportToShareableHandle(new_handle(GIB), FD, 0)", "offer(fd)")
    guest.do("mapped([cu.MemImportFromShareableHandle(take(), FD)], GIB)")
    assert (guest("free()"), owner("free()")) == (left - GIB, left - GIB)
    guest.do(f"cu.MemAlloc({left - GIB})")
    wait_until(lambda: broker.status()["leases"][0]["gpus"][0]["used_bytes"] == 4 * GIB)


def test_everything_on_another_card_is_refused_with_the_reason(machine, broker):
    other = machine.cards()[0].uuid
    shell = Shell(machine, "--mem 2G --device 1")
    shell.do(f"os.environ['CUDA_VISIBLE_DEVICES'] = '0,{other}'", "start()")
    for line in (
        "start(1)",
        "cu.CtxCreate(None, 0, 1)",
        "new_handle(2 * MIB, 1)",
        "cu.MemAllocFromPoolAsync(MIB, new_pool(1), 0)",
        "cu.MemAllocFromPoolAsync(MIB, cu.DeviceGetDefaultMemPool(1), 0)",
    ):
        assert shell(line) == "CUDA_ERROR_DEVICE_UNAVAILABLE", line
    assert len(said(shell.process, f"{other} is not in lease 1, which is on GPU 1")) == 1
    assert shell("os.getpid()") not in machine.cards()[0].processes
