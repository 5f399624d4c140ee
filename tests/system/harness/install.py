"""The build under test, installed once for each run where every user can read it."""

import functools
import os
import re
import subprocess
import tempfile
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[3]

# Carries the prefix to pytest-xdist's workers.
PREFIX_VARIABLE = "GPUBROKER_TEST_PREFIX"


def create(build):
    os.umask(0o022)
    folder = Path(tempfile.mkdtemp(prefix="gpubroker-prefix-", dir="/tmp"))
    folder.chmod(0o755)
    for where in (
        [folder],
        [folder, "--component", "tests"],
        [folder / "python", "--component", "python"],
    ):
        command = ["cmake", "--install", build, "--prefix", *where]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    # nng 1.5 loses a listener, or a message on its way, when a connection closes at a bad moment.
    # test_endurance.py would show it if the daemon itself kept messages.
    (folder / "known-leaks").write_text("leak:libnng.so\n")
    # The simulated card polls a word of host memory, as a real one does.
    (folder / "known-races").write_text("race:read_word\n")
    (folder / "asan").mkdir()
    for program in (folder / "bin").iterdir():
        # These two have none of the broker in them, and run thousands of times.
        if program.name not in ("gpubroker-sim", "nvml-report"):
            (folder / "asan" / program.name).write_text("detect_leaks=1\n")
    os.environ[PREFIX_VARIABLE] = str(folder)
    return folder


def prefix():
    return Path(os.environ[PREFIX_VARIABLE])


def build():
    return Path(os.environ["GPUBROKER_BUILD"]).resolve()


@functools.cache
def _programs():
    names = ("bin/gpubroker", "bin/gpubrokerd", "libgpubroker-preload.so", "libcuda.so.1")
    return [next(prefix().rglob(name)).read_bytes() for name in names]


def phrase(text):
    """For `assert phrase("...") not in output`, which would pass for ever once it is reworded."""
    __tracebackhide__ = True
    if not any(text.encode() in program for program in _programs()):
        raise AssertionError(f"no message of the product has {text!r}, so this check cannot fail")
    return text


@functools.cache
def asan_runtime():
    """The path of the AddressSanitizer library that the build links, or None for a plain build."""
    linked = subprocess.check_output(["ldd", prefix() / "bin" / "cuda-client"], text=True)
    found = re.search(r"libasan\.so\S* => (\S+)", linked)
    return found[1] if found else None


def sanitizer_environment(report_path):
    """
    Leaks are looked for only in our own programs: `%b` is the program's name, and create() wrote a
    file for each. Others, such as sh and python, get the runtime only to be able to load our
    libraries.
    """
    if not asan_runtime():
        # nss_wrapper unlocks, after a fork, mutexes that it never locked. Races are still reported.
        options = f"report_mutex_bugs=0:atexit_sleep_ms=0:suppressions={prefix()}/known-races"
        return {"TSAN_OPTIONS": f"log_path={report_path}:{options}"}
    return {
        "ASAN_OPTIONS": f"log_path={report_path}:verify_asan_link_order=0:detect_leaks=0:"
        f"include_if_exists={prefix()}/asan/%b",
        "LSAN_OPTIONS": f"suppressions={prefix()}/known-leaks:print_suppressions=0",
        "UBSAN_OPTIONS": f"log_path={report_path}:print_stacktrace=1",
    }
