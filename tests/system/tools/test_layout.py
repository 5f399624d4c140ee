""".ci/layout, on a program of three targets: app > upper > lower."""

import re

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

# A file, what is written to it, and the one fault that is then reported.
FAULTS = [
    (
        "broker/lower/second.c",
        '#include "lower.h"\nint second(void) { return first(); }',
        "a circle: .*broker/lower/first.c > broker/lower/second.c",
    ),
    (
        "broker/main.c",
        "int first(void); int main(void) { return first(); }",
        "broker/main.c uses first, and does not link lower",
    ),
    (
        "broker/main.c",
        '#include "broker/lower/lower.h"\n' + CLEAN["broker/main.c"],
        "broker/main.c includes broker/lower/lower.h",
    ),
    ("broker/full/18.c", "", "broker/full has 19 sources"),
]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_it_passes_a_clean_layout_and_names_each_fault(new_machine):
    machine = new_machine(cards=None)
    machine.env["LD_PRELOAD"] = ""

    def check(status):
        machine.run("cmake", "--build", "build")
        return machine.run(install.SOURCE / ".ci/layout", "build", status=status).stderr

    write(machine.folder, CLEAN)
    machine.run("cmake", "-B", "build", "-G", "Ninja")
    assert check(status=0) == ""
    for name, text, pattern in FAULTS:
        write(machine.folder, {name: text})
        assert re.fullmatch(f"layout: {pattern}.*\n", check(status=1))
        write(machine.folder, {name: CLEAN.get(name, "")})
