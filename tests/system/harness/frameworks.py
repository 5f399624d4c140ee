"""Real frameworks, which `deploy/install-deps --frameworks` installs, on the stand-in runtime."""

import textwrap

from . import install, python

FOLDERS = [
    install.SOURCE / ".deps" / name / "bin" for name in ("frameworks", "programs/llama-7880")
]

ALLOCATORS = {
    "native": {},
    "expandable": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "async": {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
}

TORCH_PREAMBLE = """
import os, sys, torch
sys.stdout.reconfigure(line_buffering=True)

def tensor(gib, device="cuda"):
    return torch.empty(int(gib * 2**30), dtype=torch.uint8, device=device)

def uuids():
    count = torch.cuda.device_count()
    return [f"GPU-{torch.cuda.get_device_properties(i).uuid}" for i in range(count)]
"""


def put_on_path(machine):
    for folder in FOLDERS:
        assert folder.is_dir(), f"there is no {folder}: run deploy/install-deps --frameworks"
    machine.env["PATH"] = ":".join([*map(str, FOLDERS), machine.env["PATH"]])
    machine.env |= python.environment()
    return machine


def torch_program(code):
    return "python", "-c", TORCH_PREAMBLE + textwrap.dedent(code)


def workload(name, *arguments):
    """One of tests/frameworks. No kernel computes here, so its values are not checked."""
    return "python", install.prefix() / f"bin/workloads/{name}.py", *arguments, "--no-check-values"
