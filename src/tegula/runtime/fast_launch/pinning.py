"""Launchers for one call that is repeated with nothing changed but the addresses of its tensors.

The caller vouches for the numbers, the constants and the tensors' forms and devices, so the recipe tests none of them,
and for the kernel's keeping within those tensors.
"""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tegula import locks
from tegula.runtime import arrays, targets
from tegula.runtime.fast_launch.builtin import make_launcher
from tegula.runtime.fast_launch.lessons import write_recipe
from tegula.runtime.fast_launch.recipes import RecipeWriter, UnusualError
from tegula.runtime.fast_launch.steps import Kind
from tegula.runtime.grid import as_grid
from tegula.runtime.jit import JITFunction
from tegula.runtime.parameters import KernelParam
from tegula.runtime.specialization import Launch, specialize


class Address(NamedTuple):
    """A kernel's argument that lies `offset` bytes after the start of one of the launcher's tensors."""

    position: int
    offset: int


class _PinningWriter(RecipeWriter):
    """Where other recipes have an argument's register as its source, this has its pattern."""

    def add_patterns(self, parameters: Sequence[KernelParam], patterns: Sequence[Any], values: Sequence[Any]) -> None:
        for parameter, pattern, value in zip(parameters, patterns, values, strict=True):
            if not parameter.is_constexpr:
                self._argument(pattern, value, specialize("", [parameter], [value], self._launch)[0], parameter)

    def span(self, source: int) -> tuple[int, int]:
        tensor = self._args[source - 1]
        last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()) if size)
        return self.method(source, "data_ptr"), self.produce(Kind.CONSTANT, first=(last + 1) * tensor.itemsize)

    def _items(self, source: Any, value: Sequence[Any]) -> list[Any]:
        return list(source)

    def _constant(self, source: Any, value: Any) -> None:
        pass

    def _scalar(self, source: Any, value: Any, name: str, *facts: Any) -> None:
        number, element = self.values[self.slot_count], arrays.ELEMENTS[name]
        try:
            layout = ("d" if element.bits == 64 else "f4x") if element.is_float else "q"
            self.fill(Kind.FIXED, 0, *struct.unpack("q", struct.pack(layout, number)))
        except (OverflowError, struct.error):
            raise UnusualError from None

    def _pointer(self, source: Any, alignment: dict[str, int]) -> None:
        raise UnusualError

    def _descriptor(self, source: Any, descriptor: Any, element: str) -> None:
        raise UnusualError

    def _array(self, source: Any, array: Any, alignment: dict[str, int]) -> None:
        if not isinstance(source, Address):
            raise UnusualError
        register = self.arrays[self.slot_count] = 1 + source.position
        self.fill(
            Kind.INTEGER, self.method(register, "data_ptr"), addend=source.offset, **self._aligned(array, alignment)
        )


def launch_and_pin(
    kernel: JITFunction[Any],
    grid: Any,
    values: Sequence[Any],
    keywords: Mapping[str, Any],
    patterns: Sequence[Any],
    tensors: Sequence[Any],
    slow: Callable[..., Any],
) -> Callable[..., Any] | None:
    """Launch `kernel` on `values`, and give a function of the grid and of other such `tensors` that does the same.

    `patterns` are `values` with an `Address` for each tensor, and `keywords` hold only options. `slow` gets the calls
    for which an alignment or a setting has changed.
    """
    compiled = kernel.run(*values, grid=grid, **keywords)
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    if compiled is None or not (has_gil and kernel._may_skip_run()) or not locks.compiler.acquire(blocking=False):
        return None
    try:
        specialize(kernel.__name__, kernel.params, values, launch := Launch())
        device = targets.common_device(kernel.__name__, launch.devices, launch.arrays)

        def begin() -> RecipeWriter:
            writer = _PinningWriter(tensors, {}, device)
            writer.add_patterns(kernel.params, patterns, values)
            return writer

        recipe = write_recipe(begin, compiled, as_grid(kernel.__name__, grid), device, kernel._guards)
        return make_launcher([recipe], slow) if recipe else None
    finally:
        locks.compiler.release()
