"""The gpulease package: taking leases, waiting, and being refused."""

import json
import signal

import pytest

from harness import GIB, MIB, Holder, pb, python
from harness.jobs import run_job, wait_for_no_leases
from harness.python import run_python, start_python
from harness.terminal import Terminal


@pytest.fixture
def machine(new_machine):
    return new_machine("1x8G")


def test_a_lease_lasts_for_its_block(machine, broker):
    process = start_python(
        machine,
        """
        with gpulease.acquire("1.5 gb", wait="10m", name="é") as lease:
            print(json.dumps([lease.id, lease.nbytes, lease.device, lease.ptr > 0]))
            input()
        lease.release()
        print(raised(lease.view))
        input()
        """,
    )
    lease_id, *rest = json.loads(process.stdout.read_line())
    assert rest == [1536 * MIB, 0, True]
    assert broker.lease(lease_id).name == "é"
    assert process.ask("") == f"lease {lease_id} has been released: acquire another"
    assert broker.ended(lease_id).outcome == pb.OUTCOME_RELEASED


def test_each_refusal_has_its_exception_and_numbers(machine, broker):
    broker.reserve(5 * GIB)
    machine.cli("quota", "set", "--default", "--mem", "7G")
    done = run_python(
        machine,
        """
        for size, wait in ("9G", None), ("7.25G", None), ("3G", 0), ("3G", 0.05):
            error = raised(gpulease.acquire, size, wait=wait, progress=False)
            error = __import__("pickle").loads(__import__("pickle").dumps(error))
            assert isinstance(error, gpulease.Refused if wait is None else gpulease.NotNow)
            print(type(error).__name__, error.cause, error.requested, error.limit, error.available)
        print(type(raised(gpulease.open, "nothing")).__name__)
        """,
    )
    too_large, *others = done.stdout.splitlines()
    assert too_large.startswith(f"TooLarge card_size {9 * GIB} ")
    assert others == [
        f"OverQuota quota_mem {7424 * MIB} {7 * GIB} {7 * GIB}",
        f"Busy quota_mem {3 * GIB} {7 * GIB} {2 * GIB}",
        f"TimedOut quota_mem {3 * GIB} {7 * GIB} {2 * GIB}",
        "NotFound",
    ]
    assert done.stderr == ""


BAD_ARGUMENTS = {
    "'8'": "8",
    "'lots'": "lots",
    "0": "0",
    "-1": "-1 is negative",
    "2**64 + 1": "too large",
    "'1G', wait=-1": "-1 seconds",
    "'1G', wait=float('nan')": "nan seconds",
    "'1G', wait=True": "wait=True",
    "'1G', wait='soon'": "soon",
    "'1G', device=2**32": "too large",
    "'1G', device='cuda:0'": "cuda:0",
    "'1G', name='a\\0b'": "NUL",
    "'1G', name='x' * 129": "128",
}


def test_bad_arguments_are_named_and_lease_nothing(machine, broker):
    calls = "".join(
        f"error = raised(gpulease.acquire, {arguments}); print(type(error).__name__, error)\n"
        for arguments in BAD_ARGUMENTS
    )
    lines = run_python(machine, calls).stdout.splitlines()
    for line, word in zip(lines, BAD_ARGUMENTS.values(), strict=True):
        assert line.startswith("Invalid ")
        assert word in line
    assert not broker.call("GetHistory").leases


def test_with_no_broker_it_says_so(machine):
    done = run_python(
        machine,
        """
        for error in raised(gpulease.acquire, "1G"), raised(gpulease.status):
            assert isinstance(error, gpulease.NoBroker)
            print(error)
        """,
    )
    assert done.stdout.count(str(machine.socket)) == 2


def test_a_wait_says_why_and_ends_in_the_grant(machine, broker):
    reservation = broker.reserve(7 * GIB)
    process = start_python(machine, "print(gpulease.acquire('4G').nbytes)")
    process.stderr.wait_for(r"^gpulease: request 2 is number 1 in the queue: .*lease 1")
    broker.call("Release", lease_id=reservation.id)
    assert (process.finish(), process.stdout.text) == (0, f"{4 * GIB}\n")


def test_on_a_terminal_one_line_counts_the_time_and_ctrl_c_ends_it(machine, broker):
    broker.reserve(7 * GIB)
    command = python.command("gpulease.acquire('4G')")
    with Terminal(machine, *command, env=python.environment()) as terminal:
        terminal.wait_for(r"\rgpulease: request 2 is number 1 in the queue \(0:01\)")
        terminal.type("\x03")
        terminal.wait_for("KeyboardInterrupt")
    assert broker.ended(2).outcome == pb.OUTCOME_CANCELLED


@pytest.mark.parametrize(
    ("number", "name"), [(signal.SIGINT, "KeyboardInterrupt"), (signal.SIGTERM, "SystemExit")]
)
def test_a_handler_that_raises_withdraws_the_request(machine, broker, number, name):
    broker.reserve(7 * GIB)
    process = start_python(
        machine,
        """
        import signal
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        try:
            gpulease.acquire("4G", progress=lambda news: print("waiting", news.id, news.cause))
        except BaseException as error:
            print(type(error).__name__, len(gpulease.status()["queue"]))
        """,
    )
    process.stdout.wait_for("waiting 2 leased")
    process.signal(number)
    process.stdout.wait_for(f"{name} 0")
    assert (process.finish(), process.stderr.text) == (0, "")


def test_status_agrees_with_the_command(machine, broker):
    broker.reserve(6 * GIB, name='"\\\n\x1b=é')
    Holder(machine, "4G").waiting()
    ours = run_python(machine, "print(json.dumps(gpulease.status()))").json()

    def cut_down(theirs, like):
        if isinstance(like, list):
            return [cut_down(*pair) for pair in zip(theirs, like, strict=True)]
        if isinstance(like, dict):
            return {key: cut_down(theirs[key], value) for key, value in like.items()}
        return theirs

    assert ours == cut_down(broker.status(), ours)
    [gpu], [lease], [request] = ours["gpus"], ours["leases"], ours["queue"]
    sizes = {f"{part}_bytes" for part in ("total", "leased", "outside", "available")}
    assert ours.keys() == {"host", "gpus", "leases", "queue"}
    assert gpu.keys() == {"index", "uuid", "model", *sizes}
    assert lease.keys() == {"id", "user", "name", "kind", "gpus"}
    assert lease["gpus"][0].keys() == {"index", "bytes", "used_bytes"}
    assert request.keys() == {"id", "user", "name", "kind", "position", "reason"}


def test_cuda_bindings_reads_in_one_process_what_another_wrote(machine, broker):
    context = """
        from cuda.bindings import driver
        driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(lease.device)[1])
    """
    writer = start_python(
        machine,
        f"""
        lease = gpulease.acquire("8M", name="weights")
        {context}
        print(int(driver.cuMemcpyHtoD(lease.ptr + MIB, b"shared", 6)[0]))
        input()
        """,
    )
    assert writer.stdout.read_line() == "0"
    reader = start_python(
        machine,
        f"""
        lease = gpulease.open("weights")
        {context}
        print(raised(gpulease.use_in_numba, lease))
        input()
        text = bytearray(6)
        driver.cuMemcpyDtoH(text, lease.ptr + MIB, 6)
        print(text.decode())
        """,
    )
    assert "was opened" in reader.stdout.read_line()
    writer.kill()
    assert reader.ask("") == "shared"
    assert reader.finish() == 0
    wait_for_no_leases(broker)


def test_a_buffer_that_leaves_its_job_no_room_for_a_context_is_not_the_drivers_fault(
    machine, broker
):
    code = "error = raised(gpulease.acquire, '1900M'); print(type(error).__name__, error.cause)"
    done = run_job(machine, "--mem 2G", *python.command(code), env=python.environment())
    assert done.stdout == "Busy job\n"
