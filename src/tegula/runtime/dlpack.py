"""Reads the header of a DLPack capsule. The capsule is never consumed, so its own destructor releases it."""

from __future__ import annotations

import ctypes
from typing import Any

from tegula.runtime.arrays import ELEMENT_SIZES, HOST, RefusedError, Strided, packed_strides, spelled_element

_HOST_DEVICES = (1, 3)  # kDLCPU, kDLCUDAHost
_CUDA_DEVICES = (2, 13)  # kDLCUDA, kDLCUDAManaged
_READ_ONLY, _COPIED = 1, 2
_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}
_BYTE_TYPES = {6: "u1", 10: "fp8e4nv", 11: "fp8e4b8", 12: "fp8e5", 13: "fp8e5b16", 14: "u8"}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def read_dlpack(value: Any) -> Strided:
    capsule = _export(value)
    name = _capsule_name(capsule)
    header = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        tensor, flags = _Tensor.from_address(header), 0
    elif name == b"dltensor_versioned" and (versioned := _Versioned.from_address(header)).major == 1:
        tensor, flags = versioned.tensor, versioned.flags
    else:
        raise RefusedError("exports a version of DLPack that tegula cannot read")
    if flags & _COPIED:
        raise RefusedError("exports only a copy of itself through DLPack")
    if tensor.device_type not in _HOST_DEVICES + _CUDA_DEVICES:
        raise RefusedError(f"is on DLPack's device type {tensor.device_type}, which is neither the host nor CUDA")
    element = _element(tensor)
    size, shape = ELEMENT_SIZES[element], tensor.shape[: tensor.ndim]
    strides = [step * size for step in tensor.strides[: tensor.ndim]] if tensor.strides else packed_strides(shape, size)
    device = HOST if tensor.device_type in _HOST_DEVICES else tensor.device_id
    return Strided(tensor.data + tensor.byte_offset, element, device, not flags & _READ_ONLY, shape, strides)


def _export(value: Any) -> object:
    try:
        try:
            return value.__dlpack__(max_version=(1, 0), copy=False)
        except TypeError:  # Exporters older than DLPack 1.0 take neither keyword.
            return value.__dlpack__()
    except BufferError as error:
        raise RefusedError(f"cannot be exported through DLPack: {error}") from None


def _element(tensor: _Tensor) -> str:
    name = _BYTE_TYPES.get(tensor.code) or spelled_element(f"{_FAMILIES.get(tensor.code)}{tensor.bits}")
    if name is None or tensor.lanes != 1 or ELEMENT_SIZES[name] * 8 != tensor.bits:
        raise RefusedError(f"has DLPack's type {tensor.code} of {tensor.bits} bits, which kernels do not have")
    return name
