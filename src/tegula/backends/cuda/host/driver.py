"""The calls that tegula makes to libcuda. Nothing is loaded until a GPU is asked about.

ctypes needs no package and no import time. The names and numbers are those of `cuda.h`.
"""

from __future__ import annotations

import ctypes
import enum
import functools
import os
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from tegula.errors import LaunchError

_LIBRARY = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
_NO_DEVICE = 100
_POINTER_MEMORY_TYPE, _POINTER_DEVICE_ORDINAL = 2, 9
_MEMORY_TYPE_DEVICE = 2

_SIGNATURES = {
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuFuncGetAttribute": (c_void_p, c_int, c_void_p),
    "cuFuncSetAttribute": (c_void_p, c_int, c_int),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p),
    "cuLaunchKernelEx": (c_void_p,) * 4,
    "cuMemAllocAsync": (c_void_p, c_size_t, c_void_p),
    "cuMemFreeAsync": (c_uint64, c_void_p),
    "cuMemsetD8Async": (c_uint64, ctypes.c_ubyte, c_size_t, c_void_p),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuModuleGetFunction": (c_void_p, c_void_p, c_char_p),
    "cuPointerGetAttribute": (c_void_p, c_int, c_uint64),
    "cuTensorMapEncodeTiled": (c_void_p, c_int, c_uint, *[c_void_p] * 5, *[c_int] * 4),
}
"""Those that take 64-bit numbers as Python integers. For the others, ctypes' defaults are right."""


class Attribute(enum.IntEnum):
    """`CUdevice_attribute`."""

    WARP_SIZE = 10
    MAX_REGISTERS_PER_BLOCK = 12
    CLOCK_RATE = 13
    MULTIPROCESSOR_COUNT = 16
    MEMORY_CLOCK_RATE = 36
    GLOBAL_MEMORY_BUS_WIDTH = 37
    COMPUTE_CAPABILITY_MAJOR = 75
    COMPUTE_CAPABILITY_MINOR = 76
    MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97


class CudaError(LaunchError):
    """The driver reported a failure. `code` is its `CUresult`."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


@functools.cache
def _start() -> ctypes.CDLL | str:
    """The initialised library, or why there is none."""
    try:
        library = ctypes.CDLL(_LIBRARY)
    except OSError:
        return f"NVIDIA's driver ({_LIBRARY}) is not installed"
    code = library.cuInit(0)
    if code == _NO_DEVICE:
        return "NVIDIA's driver finds no GPU (is CUDA_VISIBLE_DEVICES set?)"
    return f"NVIDIA's driver did not start: {_describe(library, code)}" if code else library


def problem() -> str | None:
    """Why no GPU can be used, if none can."""
    started = _start()
    return started if isinstance(started, str) else None


def _describe(library: ctypes.CDLL, code: int) -> str:
    name, meaning = c_char_p(), c_char_p()
    library.cuGetErrorName(code, byref(name))
    library.cuGetErrorString(code, byref(meaning))
    return f"{(meaning.value or b'unknown error').decode()} ({(name.value or b'%d' % code).decode()})"


@functools.cache
def function(name: str) -> Any:
    """A driver function that returns its `CUresult`."""
    library = _start()
    if isinstance(library, str):
        raise CudaError(f"CUDA cannot be used: {library}")
    if not hasattr(library, name):
        raise CudaError(f"NVIDIA's driver is too old: it has no {name}")
    found = getattr(library, name)
    found.argtypes = _SIGNATURES.get(name)
    return found


def failure(code: int, doing: str) -> CudaError:
    library = _start()
    assert not isinstance(library, str)
    return CudaError(f"CUDA failed {doing}: {_describe(library, code)}", code)


def call(name: str, *arguments: Any, doing: str | None = None) -> None:
    if code := function(name)(*arguments):
        raise failure(code, doing or f"in {name}")


def ask(name: str, *arguments: Any, kind: Any = c_int, doing: str | None = None) -> int:
    """Call a function whose first parameter receives its answer."""
    answer = kind()
    call(name, byref(answer), *arguments, doing=doing)
    return answer.value or 0


@functools.cache
def device_count() -> int:
    return 0 if problem() else ask("cuDeviceGetCount")


@functools.cache
def attribute(device: int, which: Attribute) -> int:
    return ask("cuDeviceGetAttribute", which.value, ask("cuDeviceGet", device))


def capability(device: int) -> int:
    major = attribute(device, Attribute.COMPUTE_CAPABILITY_MAJOR)
    return 10 * major + attribute(device, Attribute.COMPUTE_CAPABILITY_MINOR)


def device_name(device: int) -> str:
    name = ctypes.create_string_buffer(256)
    call("cuDeviceGetName", name, len(name), ask("cuDeviceGet", device))
    return name.value.decode(errors="replace")


def current_context() -> int:
    return ask("cuCtxGetCurrent", kind=c_void_p)


def current_device() -> int:
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        return torch.cuda.current_device()
    return ask("cuCtxGetDevice") if current_context() else 0


@functools.cache
def primary_context(device: int) -> int:
    """The context that CUDA's runtime, and so every array library, uses. It is retained for good."""
    return ask("cuDevicePrimaryCtxRetain", ask("cuDeviceGet", device), kind=c_void_p)


def device_of(address: int) -> int:
    with OnDevice(current_device()):
        return ask("cuPointerGetAttribute", _POINTER_DEVICE_ORDINAL, address, doing="to find an argument's GPU")


def is_on_gpu(address: int) -> bool:
    kind = c_uint()
    with OnDevice(current_device()):
        failed = function("cuPointerGetAttribute")(byref(kind), _POINTER_MEMORY_TYPE, address)
    return not failed and kind.value == _MEMORY_TYPE_DEVICE


class OnDevice:
    """Makes a context of `device` current, unless the caller's own already is."""

    __slots__ = ("device", "pushed")

    def __init__(self, device: int) -> None:
        self.device = device

    def __enter__(self) -> None:
        self.pushed = not current_context() or ask("cuCtxGetDevice") != self.device
        if self.pushed:
            call("cuCtxPushCurrent_v2", primary_context(self.device))

    def __exit__(self, *exception: object) -> None:
        if self.pushed:
            ask("cuCtxPopCurrent_v2", kind=c_void_p)
