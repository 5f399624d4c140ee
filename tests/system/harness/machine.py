"""A machine of one test's own: simulated cards, users, a scratch folder, and what runs there."""

import contextlib
import itertools
import os
import re
import shutil
import signal
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import accounts, install
from .broker import Broker
from .process import PATIENCE_S, Finished, Process, wait_until

# Inherited by all of a machine's processes, so that those that detach can be found and ended too.
MARK_VARIABLE = "GPUBROKER_TEST_MACHINE"


def _read_process_file(pid, name):
    """Without pathlib or a buffer, since every process is looked at after every test."""
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.read()


@dataclass(frozen=True)
class Card:
    """As NVML reports it, in bytes. `processes` maps a pid to its use, or to None if not known."""

    uuid: str
    total: int
    free: int
    used: int
    processes: dict


class Machine:
    """
    Programs run in `folder`, which every user may write to. They get `env` and nothing of the
    test's own environment, and find the product and the test programs on its PATH.
    """

    def __init__(self, parent_folder="/tmp"):
        # Not under $TMPDIR, which may be private, or too long for a socket's path.
        self.folder = Path(tempfile.mkdtemp(prefix="gpubroker-test-", dir=parent_folder))
        self.folder.chmod(0o777)
        self.socket = self.folder / "broker.sock"
        self._records = self.folder / ".records"
        self._records.mkdir()
        self._records.chmod(0o777)
        self._numbers = itertools.count()
        self._processes = []
        self._brokers = []
        self._simulator = None
        self.env = {
            MARK_VARIABLE: str(self.folder),
            "GPUBROKER_SOCKET": str(self.socket),
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "LD_PRELOAD": ":".join(filter(None, [install.asan_runtime(), "libnss_wrapper.so"])),
            "PATH": f"{install.prefix()}/bin:/usr/local/bin:/usr/bin:/bin",
            **accounts.write_databases(self._records),
            **install.sanitizer_environment(self._records / "sanitizer"),
        }

    def add_cards(self, cards, switches, runtime=False):
        """The cards last as long as the command, which only tells its variables and waits."""
        options = [word for key, value in switches.items() for word in ("--set", f"{key}={value}")]
        options += ["--runtime"] * runtime
        script = "env; echo; read end"
        self._simulator = self.start("gpubroker-sim", *options, cards, "--", "sh", "-c", script)
        self._processes.remove(self._simulator)
        lines = iter(self._simulator.stdout.read_line, "")
        self.env |= dict(line.split("=", 1) for line in lines)

    def start(self, *argv, user=None, env=None, **options):
        """
        Starts a program in the background. `env` is laid over the machine's, where None unsets a
        variable. `options` are subprocess.Popen's.
        """
        merged = self.env | (env or {})
        environment = {name: str(value) for name, value in merged.items() if value is not None}
        options = {"cwd": self.folder, **(user.credentials() if user else {}), **options}
        stem = self._records / str(next(self._numbers))
        self._processes.append(Process(argv, stem, env=environment, **options))
        return self._processes[-1]

    def run(self, *argv, status=0, input="", timeout_s=PATIENCE_S, **options):
        """Runs a program to its end, and checks its exit status unless `status` is None."""
        __tracebackhide__ = True
        process = self.start(*argv, **options)
        if input:
            with contextlib.suppress(BrokenPipeError):
                process.popen.stdin.write(input if isinstance(input, bytes) else input.encode())
        returncode = process.finish(timeout_s)
        assert status in (None, returncode), f"expected exit status {status}\n{process.report()}"
        return Finished(process.argv, returncode, process.stdout.text, process.stderr.text)

    def cli(self, *arguments, **options):
        __tracebackhide__ = True
        return self.run("gpubroker", *arguments, **options)

    def cuda(self, *commands, **options):
        """A cuda-client outside the broker that has carried out `commands`, and waits for more."""
        __tracebackhide__ = True
        process = self.start("cuda-client", **options)
        for command in commands:
            answer = process.ask(command)
            assert answer.startswith("ok"), f"{command}: {answer}"
        return process

    def start_broker(self, *arguments, user=None, env=None, **settings):
        """Returns once it answers. Pass a setting for one card as **{"gpu.0.own": ...}."""
        self._brokers.append(Broker(self, arguments, settings, user, env))
        return self._brokers[-1].start()

    def cards(self):
        """What each card holds now, in NVML's order."""
        return [
            Card(**card | {"processes": dict(card["processes"])})
            for card in self.run("nvml-report").json()
        ]

    def close(self):
        """Ends all that was started, and returns what went wrong behind the test's back."""
        faults = []
        for broker in self._brokers:
            if broker.process:
                try:
                    broker.stop()
                except AssertionError as fault:
                    faults.append(f"the broker did not stop cleanly: {fault}")
        # pytest shows this only for a test that failed.
        said_something = [process for process in self._processes if process.stderr.text]
        print(*(process.report() for process in said_something[-30:]), sep="\n")

        self._end_processes()
        faults += self._sanitizer_reports()
        shutil.rmtree(self.folder)
        return faults

    def _end_processes(self):
        for process in self._processes:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.finish()
        if self._simulator:
            self._simulator.finish()
        wait_until(lambda: not self._kill_descendants(), "the test's processes to end")

    def _kill_descendants(self):
        """Returns whether there were any."""
        mark = f"{MARK_VARIABLE}={self.folder}\0".encode()
        found = False
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                if mark in _read_process_file(pid, "environ"):
                    found = True
                    # The simulator's own process ends by itself, once it has removed the cards.
                    if _read_process_file(pid, "comm") != b"gpubroker-sim\n":
                        os.kill(int(pid), signal.SIGKILL)
        return found

    def _sanitizer_reports(self):
        reports = [path.read_text(errors="replace") for path in self._records.glob("sanitizer.*")]
        # Beside AddressSanitizer, gcc's UBSan ignores log_path and writes to stderr.
        errors = [path.read_text(errors="replace") for path in self._records.glob("*.err")]
        return [
            text for text in reports if re.search("ERROR: |CHECK failed|WARNING: Thread", text)
        ] + [text for text in reports + errors if ": runtime error: " in text]
