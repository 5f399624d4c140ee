"""Programs under the preload library, and what they are shown."""

import json
import shutil
import sys

from .install import SOURCE, prefix
from .jobs import start_job

OUT_OF_MEMORY = "CUDA_ERROR_OUT_OF_MEMORY"


def library():
    (path,) = prefix().glob("**/gpubroker/libgpubroker-preload.so")
    return path


def preloading(machine, *libraries):
    """An environment with these after the machine's own."""
    return {"LD_PRELOAD": ":".join([machine.env["LD_PRELOAD"], *map(str, libraries)])}


def numbers(process, command):
    """The values of an answer from a preload-probe or a cuda-client, which must be "ok"."""
    __tracebackhide__ = True
    word, *values = process.ask(command).split()
    assert word == "ok", f"{command}: {values}\n{process.report()}"
    return [int(value) for value in values]


def free_bytes(process):
    __tracebackhide__ = True
    return numbers(process, "info")[0]


def give_up(process):
    """Has a cuda-client, a preload-probe or a Shell's process fail, as if of its last error."""
    __tracebackhide__ = True
    process.send("fail")
    return process.wait()


def said(process, text):
    """The lines of stderr that have `text`."""
    return [line for line in process.stderr.text.splitlines() if text in line]


class Shell:
    """programs/preload/driver_shell.py: call it with a line of Python to get the line's value."""

    def __init__(self, machine, options=None, **how):
        script = shutil.copy(
            SOURCE / "tests/system/programs/preload/driver_shell.py", machine.folder
        )
        if options:
            self.process = start_job(machine, options, sys.executable, script, **how)
        else:
            self.process = machine.start(sys.executable, script, **how)

    def __call__(self, line):
        __tracebackhide__ = True
        return json.loads(self.process.ask(line))

    def do(self, *lines):
        """For lines that must not fail."""
        __tracebackhide__ = True
        for line in lines:
            assert "CUDA_ERROR" not in str(answer := self(line)), f"{line}: {answer}"
        return self

    def sibling(self, machine):
        """Another process in the same job."""
        return Shell(machine, env=self("dict(os.environ)"))
