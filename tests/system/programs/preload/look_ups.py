"""
Asks libcuda.so.1 for each name among the arguments, through both forms of cuGetProcAddress, with
every version and flag. It prints JSON: for each "FORM NAME FLAGS", the versions at which the answer
changes, each with that answer as [result, status, file, symbol].
"""

import ctypes
import functools
import json
import os
import sys

# Every release's number, the numbers next to it, and some that no driver has.
RELEASES = [1000 * major + 10 * minor for major in range(1, 16) for minor in range(10)]
VERSIONS = [-(2**31), -1, 0, *(v + step for v in RELEASES for step in (-1, 0, 1)), 2**31 - 1]
FLAGS = [0, 1, 2, 3, 4, 2**32]

# What the answers hold before the call, to show whether it wrote them.
UNTOUCHED = 99

driver, own = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(None)


@functools.cache
def locate(address):
    info = (ctypes.c_char_p * 4)()
    if not own.dladdr(ctypes.c_void_p(address), info):
        return [None, address]
    return [os.path.basename(info[0].decode()), info[2] and info[2].decode()]


def ask(form, name, version, flags):
    function, status = ctypes.c_void_p(UNTOUCHED), ctypes.c_int(UNTOUCHED)
    arguments = [name.encode(), ctypes.byref(function), version, ctypes.c_uint64(flags)]
    if form.endswith("_v2"):
        arguments.append(ctypes.byref(status))
    return [getattr(driver, form)(*arguments), status.value, *locate(function.value)]


def changes(form, name, flags):
    found = []
    for version in VERSIONS:
        answer = ask(form, name, version, flags)
        if not found or answer != found[-1][1]:
            found.append([version, answer])
    return found


answers = {
    f"{form} {name} {flags}": changes(form, name, flags)
    for form in ("cuGetProcAddress", "cuGetProcAddress_v2")
    for name in sys.argv[1:]
    for flags in FLAGS
}
print(json.dumps(answers))
