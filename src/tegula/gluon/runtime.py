"""`@gluon.jit`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from tegula.backends import registry
from tegula.backends.base import Backend
from tegula.errors import CompilationError
from tegula.options import Options
from tegula.runtime.compiled import CompiledKernel
from tegula.runtime.jit import JITFunction
from tegula.runtime.source import ASTSource

T = TypeVar("T")


class GluonJITFunction(JITFunction[T]):
    explicit_layouts = True

    def _compile(self, source: ASTSource, backend: Backend, options: Options) -> CompiledKernel:
        """What the CPU cannot run natively, the simulator runs."""
        if backend.name == "cpu":
            if options.num_ctas == 1:
                with suppress(CompilationError):  # A mistake in the kernel is raised again below.
                    kernel = CompiledKernel(source, backend, options)
                    _ = kernel.artifact
                    return kernel
            backend = registry.get("simulator")
        return CompiledKernel(source, backend, options)


def jit(
    fn: Callable[..., Any] | None = None,
    *,
    version: object = None,
    repr: Callable[[Any], str] | None = None,
    launch_metadata: Callable[..., Any] | None = None,
    do_not_specialize: Iterable[int | str] | None = None,
    do_not_specialize_on_alignment: Iterable[int | str] | None = None,
    debug: bool | None = None,
    noinline: bool | None = None,
) -> Any:
    """Mark a function as written in Gluon. The keywords are those of `tegula.jit`."""
    keywords = version, do_not_specialize, do_not_specialize_on_alignment, debug, noinline, repr, launch_metadata
    return GluonJITFunction(fn, *keywords) if fn else lambda function: GluonJITFunction(function, *keywords)
