"""
Runs each line of stdin as Python, with NVIDIA's own bindings at hand, and answers with JSON: the
line's value, or the name of the driver's error.
"""

import ctypes
import json
import os  # noqa: F401
import socket
import struct
import sys
import threading

from cuda.bindings import driver as d

MIB = 1 << 20
GIB = 1 << 30


class DriverError(Exception):
    pass


class Driver:
    """`cu.MemAlloc(size)` is cuMemAlloc, and returns its results or raises its error."""

    def __getattr__(self, name):
        def call(*arguments):
            error, *results = getattr(d, f"cu{name}")(*arguments)
            if error != d.CUresult.CUDA_SUCCESS:
                raise DriverError(error.name)
            return results[0] if len(results) == 1 else results or None

        return call


cu = Driver()


def start(device=0):
    cu.Init(0)
    cu.CtxSetCurrent(cu.DevicePrimaryCtxRetain(device))


def free():
    return cu.MemGetInfo()[0]


def place(location, device):
    """`device` may be a pair of a device and one of its locality domains, as in CUDA 13.5."""
    if isinstance(device, tuple):
        ctypes.memmove(location.getPtr(), struct.pack("iBBxx", 6, *device), 8)
    else:
        location.type = d.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        location.id = device


def pool_at(call, device):
    place(location := d.CUmemLocation(), device)
    return call(location, d.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED)


def new_pool(device=0, max_size=0):
    props = d.CUmemPoolProps()
    props.allocType = d.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    props.maxSize = max_size
    place(props.location, device)
    return cu.MemPoolCreate(props)


def new_handle(size, device=0):
    prop = d.CUmemAllocationProp()
    prop.type = d.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    prop.requestedHandleTypes = FD
    if device is None:
        prop.location.type = d.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST_NUMA
        prop.requestedHandleTypes = d.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_NONE
    else:
        place(prop.location, device)
    return cu.MemCreate(size, prop, 0)


def mapped(handles, size):
    """The handles, each of `size` bytes, side by side."""
    address = int(cu.MemAddressReserve(len(handles) * size, 0, 0, 0))
    for index, handle in enumerate(handles):
        cu.MemMap(address + index * size, size, 0, handle, 0)
    return address


def open_ipc(hex_handle):
    handle = d.CUipcMemHandle()
    ctypes.memmove(handle.getPtr(), bytes.fromhex(hex_handle), 64)
    return cu.IpcOpenMemHandle(handle, 1)


def export_ipc(address):
    handle = cu.IpcGetMemHandle(address)
    return ctypes.string_at(handle.getPtr(), 64).hex()


def offer(fd):
    """To the process in the same folder that calls take()."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("offer.sock")
    listener.listen()
    threading.Thread(target=lambda: socket.send_fds(listener.accept()[0], [b"."], [fd])).start()


def take():
    with socket.socket(socket.AF_UNIX) as peer:
        peer.connect("offer.sock")
        return socket.recv_fds(peer, 1, 1)[1][0]


FD = d.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
THRESHOLD = d.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
CAPTURE_GLOBAL = d.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL


def answer(line):
    try:
        code = compile(line, "stdin", "eval")
    except SyntaxError:
        code = compile(line, "stdin", "exec")
    try:
        return eval(code, globals())
    except DriverError as error:
        return str(error)


for line in sys.stdin:
    if line == "fail\n":
        sys.exit(1)
    print(json.dumps(answer(line), default=int), flush=True)
