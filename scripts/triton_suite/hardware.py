"""What the tests ask of hardware that is not there."""

import sys
from contextlib import nullcontext
from importlib import import_module
from types import ModuleType, SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode

from tegula import gluon
from tegula.simulator import MULTIPROCESSORS


class OtherHardware(ModuleType):
    """One of Gluon's modules for AMD or Blackwell. The tests that use its names import them, and then skip."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, type(name, (SimpleNamespace,), {"__init__": lambda *args, **kwargs: None}))


def make_cga_layout(blocks, splits, order):
    """The bases of a cluster's blocks. Along each axis the first `splits` hold parts, and the others copies."""
    steps = [(axis, 1 << bit) for axis in order for bit in range(blocks[axis].bit_length() - 1)]
    return [[step * (other == axis and step < splits[axis]) for other in range(len(order))] for axis, step in steps]


class CublasLt:
    """Triton's binding, which gives some tests their reference."""

    def __init__(self, workspace):
        pass

    def matmul(self, left, right, out):
        if left.itemsize > 1:
            torch.matmul(left, right.T, out=out)
        else:  # The tests expect the sums that tensor cores give, rounded to 8 bits.
            one = torch.ones((), device=left.device)
            out.copy_(torch._scaled_mm(left, right.T, one, one, out_dtype=torch.float32, use_fast_accum=True))


def add_other_hardware():
    import_module("triton._C.libtriton").nvidia = SimpleNamespace(cublas=SimpleNamespace(CublasLt=CublasLt))
    sys.modules["triton._C.libtriton.gluon_ir"] = SimpleNamespace(make_cga_layout=make_cga_layout)
    for name in ("amd", "amd.cdna4", "nvidia.blackwell"):
        sys.modules[f"triton.experimental.gluon.language.{name}"] = OtherHardware(name)
    gluon.language.amd = sys.modules["triton.experimental.gluon.language.amd"]


class CudaOnHost(TorchFunctionMode):
    """Keeps tensors that are meant for a GPU in host memory, where the CPU or the simulator runs on them."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        def on_host(value):
            return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value

        if function is torch.Tensor.cuda:
            return args[0]
        return function(*map(on_host, args), **{name: on_host(value) for name, value in (kwargs or {}).items()})


def pretend_hopper():
    CudaOnHost().__enter__()
    torch.cuda.get_device_capability = lambda device=None: (9, 0)
    torch.cuda.get_device_name = lambda device=None: "NVIDIA H100"
    torch.cuda.get_device_properties = lambda device=None: SimpleNamespace(
        name="NVIDIA H100", major=9, minor=0, multi_processor_count=MULTIPROCESSORS, shared_memory_per_block=48 << 10
    )
    torch.cuda.device = nullcontext
    torch.cuda.synchronize = lambda device=None: None
