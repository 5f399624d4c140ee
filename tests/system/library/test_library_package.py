"""Programs are built against the installed library, which is not where it was configured to go."""

import re

import pytest

from harness import install

PROGRAM = """
#include <gpulease.h>
#include <stdio.h>

int main(void)
{
    gpulease_request want = GPULEASE_REQUEST_INIT;
    want.bytes = 4 << 20;
    gpulease *lease;
    if (gpulease_acquire(&want, &lease) != GPULEASE_OK)
        return puts(gpulease_last_error());
    printf("%d bytes\\n", (int)gpulease_bytes(lease));
    return gpulease_release(lease);
}
"""

PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(user C)
find_package(gpulease 0.1 REQUIRED)
add_executable(program program.c)
target_link_libraries(program PRIVATE gpulease::gpulease)
"""

# Compilers have no use for what is preloaded into the machine's programs.
TOOLS = {"LD_PRELOAD": None}


@pytest.fixture
def library(prefix):
    (path,) = prefix.glob("**/libgpulease.so")
    return path


def test_it_exports_the_headers_functions_and_nothing_else(new_machine, prefix, library):
    machine = new_machine(cards=None)
    header = machine.run("cc", "-E", prefix / "include/gpulease.h", env=TOOLS).stdout
    declared = {f"{name}@@GPULEASE_1" for name in re.findall(r"(gpulease_\w+)\(", header)}
    symbols = machine.run("nm", "-Dj", "--defined-only", library, env=TOOLS).stdout.split()
    assert "gpulease_acquire@@GPULEASE_1" in declared
    assert set(symbols) == declared | {"GPULEASE_1"}


def test_it_has_a_soname_and_needs_neither_nng_nor_the_driver_to_load(new_machine, library):
    headers = new_machine(cards=None).run("objdump", "-p", library, env=TOOLS).stdout
    assert re.findall(r"SONAME +(\S+)", headers) == ["libgpulease.so.1"]
    needed = set(re.findall(r"NEEDED +lib([\w-]+)", headers)) - {"c", "dl", "pthread"}
    assert needed == {"protobuf-c"} | ({"asan", "ubsan"} if install.asan_runtime() else set())


@pytest.mark.parametrize("compiler", ["cc -std=c99", "c++ -x c++ -std=c++11"])
def test_a_program_builds_with_pkg_config(machine, broker, library, compiler):
    (machine.folder / "program.c").write_text(PROGRAM)
    env = TOOLS | {"PKG_CONFIG_PATH": library.parent / "pkgconfig"}
    flags = machine.run("pkg-config", "--cflags", "--libs", "gpulease", env=env).stdout.split()
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-Wl,-rpath,{library.parent}"]
    machine.run(*compiler.split(), *strict, "program.c", "-o", "program", *flags, env=TOOLS)
    assert machine.run("./program").stdout == "4194304 bytes\n"


def test_a_program_builds_with_find_package(machine, broker, prefix):
    (machine.folder / "program.c").write_text(PROGRAM)
    (machine.folder / "CMakeLists.txt").write_text(PROJECT)
    machine.run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", env=TOOLS)
    machine.run("cmake", "--build", "build", env=TOOLS)
    assert machine.run("build/program").stdout == "4194304 bytes\n"


def test_the_example_of_blocks_builds_as_it_says_and_runs(machine, broker, library):
    env = TOOLS | {"PKG_CONFIG_PATH": library.parent / "pkgconfig"}
    source = install.SOURCE / "deploy/examples/blocks.c"
    command = re.search(r"cc blocks.c (.*)", source.read_text())[1]
    machine.run("sh", "-c", f"cc {source} {command} -Wl,-rpath,{library.parent}", env=env)
    assert re.fullmatch(
        r"3 blocks of 20 MiB fit, and then: .*20 MiB.*\n64 MiB are free again\n",
        machine.run("./a.out").stdout,
    )
