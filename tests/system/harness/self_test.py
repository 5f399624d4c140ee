"""Running the self-test, and reading its verdicts."""

import re


def verdicts(output):
    found = re.findall(r"^(pass|FAIL|skip|answer|not tried) +([\w-]+):", output, re.MULTILINE)
    return {name: verdict for verdict, name in found}


def self_test(machine, *arguments, **options):
    __tracebackhide__ = True
    return machine.run("gpubroker-self-test", *arguments, timeout_s=240, **options).stdout
