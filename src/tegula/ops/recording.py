"""Records the allocations and launches of one call, so that later calls of its form only repeat them.

The call runs on *stand-ins*: tensors on PyTorch's meta device, which have shapes and strides but no data. A plan keeps
every value in a numbered slot, the call's own tensors first, and each of its steps fills one slot from others.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tegula.ops.geometry import is_dense, same_geometry

Step = tuple[
    Any, Any, int
]  # A function (or `None`, to make a tuple), what gathers its arguments, and its result's slot.


class Deferred:
    """A number that is known only when the plan runs, such as a random seed."""


@dataclass(eq=False)
class _Root:
    """The memory behind some stand-ins."""

    tensor: Tensor
    slot: int | None = None  # `None` until it is allocated, which is just before its first use.
    home: Tensor | None = None  # A tensor of the caller's that serves in place of an allocation.


class Plan:
    __slots__ = ("_constants", "_result", "_steps")

    def __init__(self, constants: list[Any], steps: list[Step], result: int) -> None:
        self._constants, self._steps, self._result = constants, steps, result

    def __call__(self, slots: list[Any]) -> Any:
        """Run on the call's tensors. This consumes the list."""
        slots += self._constants
        for function, gather, target in self._steps:
            slots[target] = function(*gather(slots)) if function else gather(slots)
        return slots[self._result]


def _alias(shape: Sequence[int], strides: Sequence[int], offset: int, dtype: Any, root: Tensor) -> Tensor:
    """Another view of the memory of `root`, from `offset` bytes after its start."""
    if dtype is root.dtype:
        return root.as_strided(shape, strides, root.storage_offset() + offset // dtype.itemsize)
    start = (root.storage_offset() * root.dtype.itemsize + offset) // dtype.itemsize
    return root.new_empty(0, dtype=dtype).set_(root.untyped_storage(), start, shape, strides)


def _allocator(device: Any) -> Callable[..., Tensor]:
    """Where it will do, the allocator of PyTorch's compiler, which skips the dispatcher."""
    quick = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}", None)
    if quick and (device.type == "cpu" or torch.cuda.device_count() == 1):
        return quick
    return lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device=device)


class Launch(NamedTuple):
    """A step that launches a kernel. Once the kernel's launcher has gone native, the step holds that directly."""

    kernel: Any
    grid: Any
    keywords: dict[str, Any]

    def settling_in(self, steps: list[Step], position: int) -> Callable[..., None]:
        def run(*arguments: Any) -> None:
            launcher = self.kernel[self.grid]
            if isinstance(launcher, partial):
                steps[position] = partial(launcher, **self.keywords), *steps[position][1:]
            launcher(*arguments, **self.keywords)

        return run


class Recorder:
    def __init__(self, tensors: Sequence[Tensor], device: Any) -> None:
        self._allocate = _allocator(device)
        self._roots: dict[int, _Root] = {}
        self._calls: list[tuple[Any, Sequence[Any], Any]] = []
        self._deferred: dict[Deferred, int] = {}
        self._slots: list[Any] = [None] * len(tensors)
        self._steps: list[tuple[Any, list[int], int]] = []
        self.stand_ins = [self.allocate(tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors]
        for slot, stand_in in enumerate(self.stand_ins):
            self._root(stand_in).slot = slot

    def allocate(self, shape: Sequence[int], strides: Sequence[int], dtype: Any) -> Tensor:
        tensor = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
        self._roots[tensor.untyped_storage()._cdata] = _Root(tensor)
        return tensor

    def call(self, function: Callable[..., Any] | Launch, arguments: Sequence[Any], result: Any = None) -> None:
        """`result` is a `Deferred` or a fresh stand-in for what the function returns. Kernels have none."""
        self._calls.append((function, arguments, result))

    def prepare(self, function: Callable[..., Any], arguments: Sequence[Any], result: Tensor) -> None:
        """A call that goes before all others."""
        self._calls.insert(0, (function, arguments, result))

    def redirect(self, result: Tensor, out: Tensor) -> bool:
        """Make whatever fills the fresh `result` fill `out` instead, if the two are laid out alike."""
        root = self._root(result)
        if root.slot is None and root.home is None and self._is_whole(result) and same_geometry(result, out):
            root.home = out
            return True
        return False

    def finish(self, result: Any) -> Plan:
        for tensor in result if isinstance(result, tuple | list) else [result]:
            if isinstance(tensor, Tensor) and self._root(tensor).slot is None and self._is_whole(tensor):
                self._root(tensor).tensor = tensor  # Allocated in its final shape, it needs no view.
        for function, arguments, outcome in self._calls:
            slot = self._step(function, [self._slot(value, exact=outcome is not None) for value in arguments])
            if isinstance(outcome, Deferred):
                self._deferred[outcome] = slot
            elif outcome is not None:
                self._root(outcome).slot, self._root(outcome).tensor = slot, outcome
        last = self._slot(result, exact=True)
        if isinstance(result, list) or (isinstance(result, tuple) and len(result) == 1):
            last = self._step(type(result), [last])
        steps: list[Step] = [(function, _gatherer(sources), target) for function, sources, target in self._steps]
        for position, (function, *rest) in enumerate(steps):
            if isinstance(function, Launch):
                steps[position] = function.settling_in(steps, position), rest[0], rest[1]
        return Plan(self._slots[len(self.stand_ins) :], steps, last)

    def _root(self, tensor: Tensor) -> _Root:
        root = self._roots.get(tensor.untyped_storage()._cdata)
        assert root, "a tensor was computed or copied by PyTorch, where only views and our own kernels are recorded"
        return root

    def _is_whole(self, tensor: Tensor) -> bool:
        whole = self._root(tensor).tensor
        return tensor.dtype is whole.dtype and tensor.numel() == whole.numel() and is_dense(tensor)

    def _constant(self, value: Any) -> int:
        self._slots.append(value)
        return len(self._slots) - 1

    def _step(self, function: Any, sources: list[int]) -> int:
        self._steps.append((function, sources, self._constant(None)))
        return len(self._slots) - 1

    def _slot(self, value: Any, exact: bool) -> int:
        """Unless `exact`, a tensor is wanted only for its address and its type."""
        if isinstance(value, Deferred):
            return self._deferred[value]
        if isinstance(value, tuple | list) and _varies(value):
            return self._step(None, [self._slot(item, exact) for item in value])
        if not isinstance(value, Tensor):
            return self._constant(value)
        root = self._root(value)
        whole = root.tensor
        if root.slot is None and root.home is not None:
            root.slot = self._slot(root.home, exact=True)
        elif root.slot is None:
            root.slot = self._step(
                self._allocate, [*map(self._constant, (tuple(whole.shape), whole.stride(), whole.dtype))]
            )
        offset = value.storage_offset() * value.dtype.itemsize
        if not offset and value.dtype is whole.dtype and (not exact or value is whole):
            return root.slot
        return self._step(partial(_alias, value.shape, value.stride(), offset, value.dtype), [root.slot])


def _varies(value: Any) -> bool:
    return any(map(_varies, value)) if isinstance(value, tuple | list) else isinstance(value, Tensor | Deferred)


def _gatherer(sources: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(sources) > 1:
        return itemgetter(*sources)
    return itemgetter(slice(sources[0], sources[0] + 1) if sources else slice(0))
