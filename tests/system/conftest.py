"""The system tests' fixtures. GPUBROKER_BUILD names the build folder that is under test."""

import os
import shutil
import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import GIB, frameworks, install  # noqa: E402
from harness.machine import Machine  # noqa: E402


def keep_ignored_signals_from_children():
    """As under nohup or a script's `&`. An ignored signal is inherited, and a handler is not."""
    for name in ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTSTP"):
        if signal.getsignal(signal.Signals[name]) == signal.SIG_IGN:
            signal.signal(signal.Signals[name], lambda *_: None)


def pytest_configure(config):
    keep_ignored_signals_from_children()
    if hasattr(config, "workerinput"):
        return
    build = os.environ.get("GPUBROKER_BUILD")
    if not build:
        raise pytest.UsageError(
            "set GPUBROKER_BUILD to a folder built with -DGPUBROKER_TESTS=ON, or use tests/run"
        )
    prefix = install.create(build)
    config.add_cleanup(lambda: shutil.rmtree(prefix))


def ci_lacks_data():
    return os.environ.get("CI") and not os.environ.get("GPUBROKER_DATA")


def pytest_terminal_summary(terminalreporter):
    if ci_lacks_data():
        terminalreporter.line("GPUBROKER_DATA is not set, so the tests on real data are left out")


def pytest_collection_modifyitems(config, items):
    sanitized = install.asan_runtime()

    def applies(item):
        if sanitized and item.get_closest_marker("unsanitized"):
            return False
        return not ("shared_data" in item.fixturenames and ci_lacks_data())

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)
    items.sort(key=lambda item: not item.get_closest_marker("sleeps"))


def forbid_skipping_in_ci(report):
    excused = "real_gpu" in getattr(report, "keywords", ())
    if report.skipped and os.environ.get("CI") and not excused:
        report.outcome = "failed"
        report.longrepr = f"in CI, only a test marked real_gpu may skip: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return forbid_skipping_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return forbid_skipping_in_ci((yield))


@pytest.fixture
def prefix():
    """Where the product and the test programs are installed."""
    return install.prefix()


@pytest.fixture
def shared_data():
    """Real job lists and failures, which are not ours to ship. GPUBROKER_DATA names the folder."""
    folder = os.environ.get("GPUBROKER_DATA") or pytest.skip("GPUBROKER_DATA names no folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def scratch_folder():
    """In memory, where a sync costs nothing. Docker's /dev/shm is small, and runs no program."""
    memory = os.statvfs("/dev/shm")
    is_usable = memory.f_bavail * memory.f_frsize > 4 * GIB and not memory.f_flag & os.ST_NOEXEC
    return "/dev/shm" if is_usable else "/tmp"


@pytest.fixture
def new_machine(scratch_folder):
    """Makes simulated machines, as in `new_machine("4G,32G", late="1s")`, and clears them away."""
    machines = []

    def make(cards="2x24G", runtime=False, **switches):
        machines.append(Machine(scratch_folder))
        if cards:
            machines[-1].add_cards(cards, switches, runtime)
        return machines[-1]

    yield make
    faults = [fault for machine in machines for fault in machine.close()]
    assert not faults, "\n".join(faults)


@pytest.fixture
def new_framework_machine(new_machine):
    """The same with the stand-in runtime, where `python` is the one that has the frameworks."""
    return lambda cards: frameworks.put_on_path(new_machine(cards, runtime=True))


@pytest.fixture
def machine(new_machine):
    """Two cards of 24 GiB, with no broker yet."""
    return new_machine()


@pytest.fixture
def broker(machine):
    """A broker with the default settings, on `machine`."""
    return machine.start_broker()
