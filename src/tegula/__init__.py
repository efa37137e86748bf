"""A tile-kernel compiler: Triton's language as native code on CPUs and NVIDIA GPUs.

Names are imported when first used, so that `import tegula` is quick and changes nothing else.
"""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from tegula import gluon, language, testing
    from tegula.compat.activation import environment_without_shim, replace_triton
    from tegula.errors import (
        CompilationError,
        CompileTimeAssertionFailure,
        InterpreterError,
        LaunchError,
        OutOfResources,
        TritonError,
    )
    from tegula.language.aggregates import aggregate
    from tegula.language.function import constexpr_function, must_use_result
    from tegula.options import Target
    from tegula.runtime import knobs
    from tegula.runtime.allocation import set_allocator
    from tegula.runtime.autotuner import Autotuner, Config, autotune, heuristics
    from tegula.runtime.background import AsyncCompileMode, FutureKernel
    from tegula.runtime.compiled import CompiledKernel, compile
    from tegula.runtime.integers import cdiv, next_power_of_2
    from tegula.runtime.jit import JITFunction, KernelInterface, jit
    from tegula.runtime.source import ASTSource
    from tegula.runtime.targets import target
    from tegula.runtime.wrappers import MockTensor, TensorDescriptor, TensorWrapper, reinterpret

__version__ = "0.1.0"

_NAMES_BY_MODULE = {
    "compat.activation": "environment_without_shim replace_triton",
    "errors": "CompilationError CompileTimeAssertionFailure InterpreterError LaunchError OutOfResources TritonError",
    "language.aggregates": "aggregate",
    "language.function": "constexpr_function must_use_result",
    "options": "Target",
    "runtime.allocation": "set_allocator",
    "runtime.autotuner": "Autotuner Config autotune heuristics",
    "runtime.background": "AsyncCompileMode FutureKernel",
    "runtime.compiled": "CompiledKernel compile",
    "runtime.integers": "cdiv next_power_of_2",
    "runtime.jit": "JITFunction KernelInterface jit",
    "runtime.source": "ASTSource",
    "runtime.targets": "target",
    "runtime.wrappers": "MockTensor TensorDescriptor TensorWrapper reinterpret",
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
_MODULES = {"knobs": "runtime.knobs"} | {name: name for name in ("gluon", "language", "ops", "testing", "tle")}

__all__ = [
    "ASTSource", "AsyncCompileMode", "Autotuner", "CompilationError", "CompileTimeAssertionFailure", "CompiledKernel",
    "Config", "FutureKernel", "InterpreterError", "JITFunction", "KernelInterface", "LaunchError", "MockTensor",
    "OutOfResources", "Target", "TensorDescriptor", "TensorWrapper", "TritonError", "aggregate", "autotune", "cdiv",
    "compile", "constexpr_function", "environment_without_shim", "gluon", "heuristics", "jit", "knobs", "language",
    "must_use_result", "next_power_of_2", "reinterpret", "replace_triton", "set_allocator", "target", "testing",
]  # fmt: skip


def __getattr__(name: str) -> "Any":
    if name not in _HOMES and name not in _MODULES:
        raise AttributeError(f"module 'tegula' has no attribute {name!r}")
    module = importlib.import_module(f"tegula.{_HOMES.get(name) or _MODULES[name]}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
