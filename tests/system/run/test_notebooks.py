"""The kernel recipe in docs/notebooks.md, with the real ipykernel and jupyter_client."""

import json
import re
import sys

import pytest
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from harness import GIB, wait_until
from harness.install import SOURCE
from harness.jobs import lease_ids, process_state, reserve

pytestmark = pytest.mark.unsanitized

PAGE = (SOURCE / "docs/notebooks.md").read_text()
PATIENCE_S = 60
ALLOCATE = """
from cuda.bindings import driver
assert driver.cuInit(0)[0] == 0
driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
assert driver.cuMemAlloc(1 << 30)[0] == 0
"""


def recipe(language):
    return re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


class Notebook:
    def __init__(self, machine):
        spec = json.loads(recipe("json"))
        spec["argv"] = [sys.executable if "bin/python" in word else word for word in spec["argv"]]
        folder = machine.folder / "kernels/gpu"
        folder.mkdir(parents=True)
        (folder / "kernel.json").write_text(json.dumps(spec))

        self.manager = KernelManager(
            kernel_name="gpu",
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[str(folder.parent)]),
            transport="ipc",
            connection_file=str(machine.folder / "kernel.json"),
        )
        self.manager.start_kernel(env=machine.env, cwd=machine.folder)
        self.connect()

    def connect(self):
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(PATIENCE_S)

    def start(self, cell):
        """Returns once the cell's own output says that it waits."""
        self.client.execute(cell)
        shown = ""
        while "in the queue" not in shown:
            shown += self.client.get_iopub_msg(timeout=PATIENCE_S)["content"].get("text", "")

    def outcome(self):
        while (reply := self.client.get_shell_msg(timeout=PATIENCE_S))[
            "msg_type"
        ] != "execute_reply":
            pass
        return reply["content"].get("ename", reply["content"]["status"])

    def run(self, cell):
        self.client.execute(cell, stop_on_error=False)
        return self.outcome()

    def pids(self):
        """`run`, and what it has started."""
        pid = self.manager.provisioner.pid
        with open(f"/proc/{pid}/task/{pid}/children") as children:
            return [pid, *map(int, children.read().split())]

    def restart(self, now):
        self.client.stop_channels()
        self.manager.restart_kernel(now=now)
        self.connect()

    def close(self, now):
        self.client.stop_channels()
        if self.manager.has_kernel:
            self.manager.shutdown_kernel(now=now)


@pytest.fixture
def machine(new_machine):
    return new_machine("1x24G")


@pytest.fixture
def notebook(machine, broker):
    """It has started while the card is full: lease 1 has all of it."""
    assert reserve(machine, "--exclusive") == 1
    notebook = Notebook(machine)
    yield notebook
    notebook.close(now=True)


def wait_for_nothing_left(broker, pids, leases):
    __tracebackhide__ = True
    wait_until(lambda: not any(map(process_state, pids)), "the kernel's processes to end")
    wait_until(lambda: (lease_ids(broker), broker.status()["queue"]) == (leases, []))


def test_a_kernel_starts_waits_is_interrupted_and_tries_again(machine, broker, notebook):
    assert notebook.run("kept = 42") == "ok"
    assert broker.status()["queue"] == []

    notebook.start(recipe("python"))
    assert len(broker.status()["queue"]) == 1
    notebook.manager.interrupt_kernel()
    assert notebook.outcome() == "KeyboardInterrupt"
    wait_until(lambda: not broker.status()["queue"], "the request to be withdrawn")

    notebook.start(recipe("python"))
    machine.cli("release", 1)
    assert notebook.outcome() == "ok"
    assert notebook.run(ALLOCATE + "assert kept == 42") == "ok"
    assert broker.status()["leases"][0]["gpus"][0]["used_bytes"] > GIB

    pids = notebook.pids()
    notebook.close(now=False)
    wait_for_nothing_left(broker, pids, [])


def test_a_restart_leaves_nothing_behind_whether_it_waits_or_holds(machine, broker, notebook):
    notebook.start(ALLOCATE)
    pids = notebook.pids()
    notebook.restart(now=False)
    wait_for_nothing_left(broker, pids, [1])

    notebook.start(ALLOCATE)
    machine.cli("release", 1)
    assert notebook.outcome() == "ok"
    pids = notebook.pids()
    notebook.restart(now=True)
    wait_for_nothing_left(broker, pids, [])
    assert notebook.run(ALLOCATE) == "ok"
