"""The benchmarks still run. Their times are not judged here."""

import json
import os
import subprocess

import pytest

from harness import install


def run_quickly(*names, owns=("all", "leased")):
    command = [install.SOURCE / "tests/bench/run", "--quick", "--json", *names]
    env = os.environ | {"GPUBROKER_BUILD": str(install.build())}
    rows = json.loads(subprocess.check_output(command, env=env))["rows"]
    assert {(row["benchmark"], row["own"]) for row in rows} == {
        (name, own) for name in names for own in owns
    }
    return rows


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "names", ["grant throughput decision", "start handover status memory idle"]
)
def test_each_gives_its_figures_for_both_kinds_of_ownership(names):
    assert max(row["value"] for row in run_quickly(*names.split())) > 0


@pytest.mark.unsanitized
def test_a_small_allocation_makes_no_system_call():
    assert {row["score"].split(", ")[-1] for row in run_quickly("small")} == {"no syscall"}


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("name", "count"), [("large", "requests for each"), ("launches", "launches and copies")]
)
def test_a_count_meets_its_target_with_both_kinds_of_ownership(name, count):
    assert [row["met"] for row in run_quickly(name) if row["what"].startswith(count)] == [True] * 2


@pytest.mark.frameworks
def test_real_models_peak_a_context_above_their_pool_and_soon_ask_the_broker_nothing():
    rows = {row["what"]: row for row in run_quickly("training", owns=["leased"])}
    for model in "ResNet-50", "GPT-2":
        peak = rows[f"{model}: peak, beside max_memory_reserved"]
        assert peak["value"] - peak["baseline"] == 300
        assert rows[f"{model}: requests in the first step"]["value"] > 0
        assert rows[f"{model}: requests in step 4"]["value"] == 0
