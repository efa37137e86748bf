"""A pytest plug-in for a process with stock Triton: its kernels compile for sm_90 and run in the simulator.

PTX from another compiler proves our reading of the hardware apart from our own back end.
"""

import struct

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.tools.tensor_descriptor import TensorDescriptor

from tegula.simulator import MULTIPROCESSORS, Program, Region, TensorMap
from tegula.simulator.machine.global_memory import host_bytes
from tegula.simulator.program import MAX_SHARED_BYTES
from tegula.simulator.tensor_map import ELEMENT_TYPES, SWIZZLES
from tests.targets import Target

SCALARS = {"i1": "?", "u1": "?", "fp16": "e", "fp32": "f", "fp64": "d"}
SCALARS |= dict(zip([f"{sign}{bits}" for bits in (8, 16, 32, 64) for sign in "iu"], "bBhHiIqQ"))


class Launcher:
    def __init__(self, source, metadata):
        self.kinds, self.metadata = tuple(source.signature.values()), metadata

    def __call__(self, x, y, z, stream, function, packed_metadata, launch_metadata, on_enter, on_exit, *arguments):
        metadata, blocks = self.metadata, x * self.metadata.num_ctas
        self.regions, self.maps = [], iter(metadata.tensordesc_meta or ())
        room = torch.empty(blocks * y * z * metadata.global_scratch_size + 128, dtype=torch.uint8)
        scratch = room[-room.data_ptr() % 128 :]
        params = [*self.encode(self.kinds, arguments), *self.encode(("*u8", "*u8"), (scratch, None))]
        threads = 32 * metadata.num_warps
        function.launch(
            metadata.name, (blocks, y, z), threads, metadata.shared, params, self.regions, cluster=metadata.num_ctas
        )

    def address(self, tensor):
        if tensor is None or isinstance(tensor, int):
            return tensor or 0
        storage = getattr(tensor, "base", tensor).untyped_storage()
        self.regions.append(Region(f"tensor {len(self.regions)}", storage.data_ptr(), storage.nbytes()))
        return tensor.data_ptr()

    def encode(self, kind, value):
        if isinstance(kind, tuple):
            for part in zip(kind, value):
                yield from self.encode(*part)
        elif kind.startswith("tensordesc"):
            layout = next(self.maps)
            strides = tuple(stride * layout["elem_size"] for stride in value.strides[-2::-1])
            sizes, box = tuple(value.shape)[::-1], tuple(layout["block_size"])[::-1]
            element, swizzle = ELEMENT_TYPES[layout["elem_type"]], SWIZZLES[layout["swizzle"]]
            yield TensorMap(
                self.address(value.base), element, sizes, strides, box, swizzle, value.padding == "nan"
            ).encode()
            yield from [struct.pack("<i", size) for size in value.shape]
            yield from [struct.pack("<q", stride) for stride in value.strides]
        elif kind.startswith("*"):
            yield struct.pack("<Q", self.address(value))
        elif kind != "constexpr":
            yield struct.pack(f"<{SCALARS[kind]}", value)


class Driver:
    launcher_cls = Launcher

    def __init__(self):
        self.utils = self

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_device_properties(self, device):
        return {"max_shared_mem": MAX_SHARED_BYTES, "multiprocessor_count": MULTIPROCESSORS}

    def load_binary(self, name, binary, shared, device):
        program = Program(binary.decode())
        return program, program, 0, 0, 1024


def as_tensor(item):
    """Stock Triton takes no NumPy arrays."""
    if not isinstance(item, np.ndarray):
        return item
    size = np.lib.array_utils.byte_bounds(item)[1] - item.ctypes.data
    elements = torch.from_numpy(host_bytes(item.ctypes.data, size)).view(getattr(torch, item.dtype.name))
    return elements.as_strided(item.shape, [stride // item.itemsize for stride in item.strides])


describe = TensorDescriptor.from_tensor
TensorDescriptor.from_tensor = lambda tensor, *rest: describe(as_tensor(tensor), *rest)
Target.launch = lambda self, launcher, *arguments, **keywords: launcher(*map(as_tensor, arguments), **keywords)
triton.runtime.driver.set_active(Driver())
triton.backends.backends["nvidia"].compiler.make_cubin = lambda self, ptx, *rest: ptx.encode()
