"""Loads and stores."""

from __future__ import annotations

from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.language.arithmetic import truth
from tegula.language.block_pointers import block_pointer
from tegula.language.checks import choice, describe
from tegula.language.conversions import as_type, convert, to_tensor
from tegula.language.dtypes import dtype, from_ir
from tegula.language.shapes import broadcast_all
from tegula.language.tensors import emit, method, tensor
from tegula.language.tracing import builtin, current

_EVICTION_POLICIES = ("", "evict_normal", "evict_first", "evict_last")


class Access:
    """The operands of one access, in one shape, with the data as memory holds it."""

    def __init__(self, name: str, pointer: Any, mask: Any, *data: Any, writes: bool) -> None:
        if not (isinstance(pointer, tensor) and pointer.dtype.is_ptr()):
            raise CompilationError(
                f"{name} needs a pointer, not {describe(pointer)}",
                hint="the argument is None in this launch; test it with `is not None`" if pointer is None else None,
            )
        if writes and pointer.dtype.is_const():
            raise CompilationError(f"Cannot store to a constant pointer, as {name} would")
        self.element: dtype = pointer.dtype.element_ty  # type: ignore[attr-defined]
        stored = from_ir(pointer.handle.type.pointee)
        parts = [convert(as_type(value, self.element), stored) for value in data]
        parts += [] if mask is None else [truth(mask)]
        for part in parts:
            if part.handle.shape and not pointer.handle.shape:
                raise CompilationError(
                    f"{name} got one pointer, but a value or mask of shape {list(part.shape)}",
                    hint="add a tile of offsets to the pointer",
                )
        self.pointer, *parts = broadcast_all(pointer, *parts)
        self.data = parts[: len(data)]
        self.mask = None if mask is None else parts[-1]

    @property
    def mask_handle(self) -> ir.Value | None:
        return None if self.mask is None else self.mask.handle

    def read(self, op: ir.Op) -> tensor:
        return convert(emit(op, self.pointer), self.element)


def _eviction(policy: str | None) -> str:
    return choice(policy or "", _EVICTION_POLICIES, "eviction_policy").replace("evict_normal", "")


def load_advice(cache_modifier: str | None, eviction_policy: str | None) -> tuple[str, str]:
    cache = choice(cache_modifier or "", ("", ".ca", ".cg", ".cv"), "a load's cache_modifier")
    return cache, _eviction(eviction_policy)


def _refuse(reason: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None and not (isinstance(value, str | tuple | list) and not value):
            raise CompilationError(f"`{name}` {reason}")


@builtin
def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
) -> tensor:
    """What `pointer` points at. Lanes where `mask` is false are not read, and give `other`, or zero.

    A block pointer takes `boundary_check` (the axes to clip) and `padding_option` ("zero" or "nan") instead.
    """
    if isinstance(pointer, block_pointer):
        _refuse("cannot be given with a block pointer; use `boundary_check`", mask=mask, other=other)
        other = pointer.padding(padding_option)
        pointer, mask = pointer.lanes(boundary_check)
    else:
        _refuse("needs a block pointer; use `mask`", boundary_check=boundary_check, padding_option=padding_option)
        if mask is None:
            _refuse("cannot be provided without `mask`", other=other)
    access = Access("tl.load", pointer, mask, *([] if other is None or mask is None else [other]), writes=False)
    cache, eviction = load_advice(cache_modifier, eviction_policy)
    fill = access.data[0].handle if access.data else None
    operands = access.pointer.handle, access.mask_handle, fill
    return access.read(ir.Load(*operands, bool(volatile), cache=cache, eviction=eviction))


@method
def store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    cache_modifier: str = "",
    eviction_policy: str = "",
) -> None:
    """Write `value`, cast to the pointer's type, to the lanes where `mask` holds."""
    if isinstance(pointer, block_pointer):
        _refuse("cannot be given with a block pointer; use `boundary_check`", mask=mask)
        if isinstance(value, tensor) and value.handle.shape not in ((), pointer.block_shape):
            raise CompilationError(
                f"the block's shape is {list(pointer.block_shape)}, but the value is {to_tensor(value)}"
            )
        pointer, mask = pointer.lanes(boundary_check)
    else:
        _refuse("needs a block pointer; use `mask`", boundary_check=boundary_check)
    access = Access("tl.store", pointer, mask, value, writes=True)
    cache = choice(cache_modifier or "", ("", ".wb", ".cg", ".cs", ".wt"), "a store's cache_modifier")
    operands = access.pointer.handle, access.data[0].handle, access.mask_handle
    current().builder.append(ir.Store(*operands, cache=cache, eviction=_eviction(eviction_policy)))


@builtin
def debug_barrier() -> None:
    """Wait until all of the program's threads have finished their earlier loads and stores."""
    current().builder.append(ir.Barrier())
