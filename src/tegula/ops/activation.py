"""Puts the operators into PyTorch's dispatcher, and takes them out again."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from tegula import settings
from tegula.ops import machines
from tegula.ops.calls import forget_plans
from tegula.ops.dispatch import Log, logs, make_kernel
from tegula.ops.registry import OPERATORS, load_library, on_new_operator

Names = Iterable[str] | str | None
_KEYS = ("CPU", "CUDA") if torch.version.cuda else ("CPU",)


class _Selection(NamedTuple):
    include: tuple[str, ...] | None
    exclude: tuple[str, ...]
    vendor: str | None


_selection: _Selection | None = None
_planned_for: tuple[str | None, str] = None, ""
_libraries: list[Any] = []


def _matches(name: str, patterns: Iterable[str]) -> bool:
    """ "add" stands for all of its forms: "add.Tensor", "add_.Tensor", "add.out"."""
    packet = name.partition(".")[0]
    return any(pattern in (name, packet, packet.removesuffix("_")) for pattern in patterns)


def _checked(names: Names) -> tuple[str, ...]:
    patterns = tuple(name.removeprefix("aten::") for name in ([names] if isinstance(names, str) else names or ()))
    for pattern in patterns:
        if not any(_matches(name, [pattern]) for name in OPERATORS):
            import difflib

            close = difflib.get_close_matches(pattern, sorted({name.partition(".")[0] for name in OPERATORS}), 1)
            raise ValueError(f"no operator is called {pattern!r}" + "".join(f"; did you mean {x!r}?" for x in close))
    return patterns


@functools.cache
def _kernel_for(name: str, key: str) -> Callable[..., Any]:
    """The first call comes before the operator is replaced, and so finds PyTorch's own kernel."""
    try:
        original = torch.library.get_kernel(f"aten::{name}", key)
    except RuntimeError:
        return make_kernel(OPERATORS[name], None)
    keys = torch.DispatchKeySet(getattr(torch.DispatchKey, key))
    return make_kernel(OPERATORS[name], functools.partial(original.call_boxed, keys))


def _apply(selection: _Selection | None) -> None:
    global _selection, _planned_for
    while _libraries:
        _libraries.pop()._destroy()
    _selection, machines.chosen_vendor = selection, selection.vendor if selection else None
    if (vendors := (machines.chosen_vendor, settings.vendor())) != _planned_for:
        _planned_for = vendors
        forget_plans()
    if selection is None:
        return
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name in OPERATORS:
            if (selection.include is None or _matches(name, selection.include)) and not _matches(
                name, selection.exclude
            ):
                for key in _KEYS:
                    library.impl(name, _kernel_for(name, key), key)


on_new_operator.append(lambda: _apply(_selection) if _selection else None)


def enable(include: Names = None, exclude: Names = None, *, vendor: str | None = None) -> None:
    """Run PyTorch's operators on tegula's kernels, in all threads, until `disable()`. This replaces an earlier choice.

    A name is an ATen key such as "add.Tensor", or "add" for all of its forms. `vendor` picks a vendor's overrides in
    place of those that the device would get.
    """
    load_library()
    _apply(_Selection(None if include is None else _checked(include), _checked(exclude), vendor))


def disable() -> None:
    """Give PyTorch all of its kernels back."""
    _apply(None)


@contextmanager
def use(include: Names = None, exclude: Names = None, *, vendor: str | None = None) -> Iterator[Log]:
    """`enable` for the length of a `with` block, with a log of what ran. The earlier state then returns."""
    earlier = _selection
    enable(include, exclude, vendor=vendor)
    logs.append(log := Log())
    try:
        yield log
    finally:
        logs.remove(log)
        _apply(earlier)


def call_directly(name: str) -> Callable[..., Any]:
    """`torch.ops.aten.<name>`, with this one call, and whatever it decomposes into, on our kernels."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Routing(TorchDispatchMode):  # type: ignore[misc]
        @classmethod
        def _should_skip_dynamo(cls) -> bool:  # Or else the first call imports PyTorch's compiler.
            return False

        def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            key, kwargs = function.name().removeprefix("aten::"), kwargs or {}
            first = args[0][0] if args and isinstance(args[0], list) and args[0] else args[0] if args else None
            where = torch.device(getattr(first, "device", None) or kwargs.get("device") or "cpu").type.upper()
            is_plain = not types or all(kind is torch.Tensor for kind in types)
            if (
                key in OPERATORS
                and where in _KEYS
                and is_plain
                and getattr(first, "layout", torch.strided) is torch.strided
            ):
                return _kernel_for(key, where)(*args, **kwargs)
            return function(*args, **kwargs)

    packet = getattr(torch.ops.aten, name)
    load_library()

    def call(*args: Any, **kwargs: Any) -> Any:
        with Routing():
            return packet(*args, **kwargs)

    call.__name__ = call.__qualname__ = name
    return call
