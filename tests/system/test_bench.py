"""The benchmarks still run. Their times are not judged here."""

import json
import os
import subprocess

import pytest

from harness import install

# These are counts, and not times.
EXACT = ("requests for each", "launches and copies")


def run_quickly(*names):
    command = [install.SOURCE / "tests/bench/run", "--quick", "--json", *names]
    env = os.environ | {"GPUBROKER_BUILD": str(install.build())}
    return json.loads(subprocess.check_output(command, env=env))["rows"]


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "names",
    ["small", "large launches", "grant throughput decision", "start handover status memory idle"],
)
def test_each_gives_its_figures_for_both_kinds_of_ownership(names):
    rows = run_quickly(*names.split())
    assert {(row["benchmark"], row["own"]) for row in rows} == {
        (name, own) for name in names.split() for own in ("all", "leased")
    }
    assert all(row["met"] for row in rows if row["what"].startswith(EXACT))
    assert all("no syscall" in row["score"] for row in rows if row["benchmark"] == "small")


@pytest.mark.frameworks
def test_real_models_peak_a_context_above_their_pool_and_soon_ask_the_broker_nothing():
    rows = {row["what"]: row for row in run_quickly("training") if row["own"] == "leased"}
    for model in "ResNet-50", "GPT-2":
        peak = rows[f"{model}: peak, beside max_memory_reserved"]
        assert peak["value"] - peak["baseline"] == 300
        assert rows[f"{model}: requests in the first step"]["value"] > 0
        assert rows[f"{model}: requests in step 4"]["value"] == 0
