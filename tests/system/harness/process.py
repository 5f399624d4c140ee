"""Processes that a test starts, talks to, and waits on."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time

# Reached only by a test that is failing, so it can be far more than a loaded machine needs.
PATIENCE_S = int(os.environ.get("GPUBROKER_PATIENCE_S", "60"))

# For a script that needs only the standard library. It starts in a quarter of the time.
BARE_PYTHON = (sys.executable, "-S")


def wait_until(condition, what=None, timeout_s=PATIENCE_S):
    """Calls `condition` until it returns something true, and returns that."""
    __tracebackhide__ = True
    start = time.monotonic()
    while not (result := condition()):
        waited_s = time.monotonic() - start
        if waited_s > timeout_s:
            raise AssertionError(f"waited {timeout_s} s in vain for {what or 'the condition'}")
        time.sleep(min(0.003 + waited_s / 4, 0.1))
    return result


class Output:
    """
    What a process has written to one stream. It goes to a file, so that no process blocks on a full
    pipe and no test blocks on an orphan that holds one open.
    """

    def __init__(self, process, path):
        self.process = process
        self.path = path
        self._offset = 0
        path.touch()
        path.chmod(0o666)

    @property
    def text(self):
        return self.path.read_bytes().decode(errors="backslashreplace")

    def wait_for(self, pattern):
        """Reads on to the next line that `pattern` is found in, and returns the match."""
        __tracebackhide__ = True

        def search():
            abandoned = not self.process.group_is_alive()
            found = self._read_on(pattern)
            assert found or not abandoned, f"no line matches {pattern!r}:\n{self.process.report()}"
            return found

        return wait_until(search, f"{pattern!r} from {self.process}")

    def read_line(self):
        __tracebackhide__ = True
        return self.wait_for("").string

    def _read_on(self, pattern):
        with self.path.open("rb") as file:
            file.seek(self._offset)
            while (line := file.readline()).endswith(b"\n"):
                self._offset += len(line)
                if found := re.search(pattern, line[:-1].decode(errors="backslashreplace")):
                    return found
        return None


class Process:
    """A program in a session of its own. `options` are subprocess.Popen's."""

    def __init__(self, argv, output_stem, **options):
        self.argv = [word if isinstance(word, bytes) else str(word) for word in argv]
        self.stdout = Output(self, output_stem.with_suffix(".out"))
        self.stderr = Output(self, output_stem.with_suffix(".err"))
        with self.stdout.path.open("ab") as stdout, self.stderr.path.open("ab") as stderr:
            streams = {"stdin": subprocess.PIPE, "stdout": stdout, "stderr": stderr}
            self.popen = subprocess.Popen(self.argv, start_new_session=True, **streams | options)
        self.pid = self.popen.pid

    def __str__(self):
        return f"`{shlex.join(map(os.fsdecode, self.argv))[:300]}` (pid {self.pid})"

    @property
    def returncode(self):
        """None while it runs, and minus the signal's number if one ended it."""
        return self.popen.poll()

    def group_is_alive(self):
        self.popen.poll()
        try:
            os.killpg(self.pid, 0)
        except ProcessLookupError:
            return False
        return True

    def send(self, line):
        self.popen.stdin.write(line.encode() + b"\n")
        self.popen.stdin.flush()

    def ask(self, line):
        """Sends a line, and returns the next line of stdout."""
        __tracebackhide__ = True
        self.send(line)
        return self.stdout.read_line()

    def close_stdin(self):
        if self.popen.stdin:
            with contextlib.suppress(BrokenPipeError):
                self.popen.stdin.close()

    def signal(self, number):
        self.popen.send_signal(number)

    def wait(self, timeout_s=PATIENCE_S):
        __tracebackhide__ = True
        wait_until(lambda: self.returncode is not None, f"{self} to exit", timeout_s)
        return self.returncode

    def finish(self, timeout_s=PATIENCE_S):
        """Ends its input, and waits for it."""
        __tracebackhide__ = True
        self.close_stdin()
        return self.wait(timeout_s)

    def kill(self):
        """Kills this process alone, not its children, and waits for it."""
        self.signal(signal.SIGKILL)
        return self.wait()

    def report(self):
        return (
            f"--- {self}, exit status {self.returncode}\n"
            f"{self.stdout.text[-2000:]}{self.stderr.text[-6000:]}"
        )


class Finished(subprocess.CompletedProcess):
    def json(self):
        return json.loads(self.stdout)
