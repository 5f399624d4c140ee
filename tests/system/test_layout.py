""".ci/layout, on a program of three targets: app > upper > lower."""

import pytest

from harness import install

pytestmark = pytest.mark.unsanitized

CLEAN = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(tiny C)
        set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
        include_directories(.)
        add_subdirectory(broker)
    """,
    "broker/CMakeLists.txt": """
        add_library(lower STATIC lower/first.c lower/second.c)
        add_library(upper STATIC upper/upper.c)
        add_executable(app main.c)
        target_link_libraries(upper PRIVATE lower)
        target_link_libraries(app PRIVATE upper)
    """,
    "broker/main.c": "int upper(void); int main(void) { return upper(); }",
    "broker/upper/upper.c": '#include "broker/lower/lower.h"\nint upper(void) { return first(); }',
    "broker/lower/lower.h": "int first(void), second(void);",
    "broker/lower/first.c": '#include "lower.h"\nint first(void) { return second(); }',
    "broker/lower/second.c": "int second(void) { return 0; }",
} | {f"broker/full/{number}.c": "" for number in range(18)}

# The files that differ from the clean ones, and what is then reported.
CASES = {
    "clean": ({}, []),
    "circle": (
        {"broker/lower/second.c": '#include "lower.h"\nint second(void) { return first(); }'},
        ["a circle: ", "broker/lower/first.c > broker/lower/second.c"],
    ),
    "call": (
        {"broker/main.c": "int first(void); int main(void) { return first(); }"},
        ["broker/main.c uses first, and does not link lower"],
    ),
    "include": (
        {"broker/main.c": '#include "broker/lower/lower.h"\n' + CLEAN["broker/main.c"]},
        ["broker/main.c includes broker/lower/lower.h"],
    ),
    "size": ({"broker/full/18.c": ""}, ["broker/full has 19 sources"]),
}


@pytest.mark.parametrize(("changes", "phrases"), CASES.values(), ids=CASES)
def test_it_passes_a_clean_layout_and_names_each_fault(new_machine, changes, phrases):
    machine = new_machine(cards=None)
    machine.env["LD_PRELOAD"] = ""
    for name, text in (CLEAN | changes).items():
        (machine.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (machine.folder / name).write_text(text)
    machine.run("cmake", "-B", "build", "-G", "Ninja")
    machine.run("cmake", "--build", "build")

    faults = 1 if changes else 0
    report = machine.run(install.SOURCE / ".ci/layout", "build", status=faults).stderr
    assert len(report.splitlines()) == faults, report
    for phrase in phrases:
        assert phrase in report
