"""Writes the recipe for a launch that has just succeeded: steps that only calls of the same form pass."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tegula.language.compile_time import constexpr
from tegula.runtime import arrays
from tegula.runtime.dependencies import Closure
from tegula.runtime.fast_launch.steps import MOST_REGISTERS, MOST_SLOTS, Kind, Recipe, Step
from tegula.runtime.parameters import KernelParam
from tegula.runtime.specialization import Form, Launch, specialize

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
_CONTIGUOUS, _WRITABLE = 0x98, 0x01  # Flags of the buffer protocol.


class UnusualError(Exception):
    """The launch has something that only the slow path handles."""


class RecipeWriter:
    """Register 0 is the grid; the call's arguments follow in the order in which they were written."""

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any], device: int) -> None:
        self._args, self._kwargs, self._device = args, kwargs, device
        self._steps: list[Step] = []
        self._registers = 1 + len(args) + len(kwargs)
        self._names: tuple[str, ...] = ()
        self._template: dict[str, Any] = {}
        self.slot_count = 0
        self._launch = Launch()
        self.values = self._launch.values  # What this call puts in the slots.
        self.arrays: dict[int, int] = {}  # The register of the array behind each slot that has one.

    # Single steps

    def step(self, kind: Kind, source: int = 0, **fields: Any) -> None:
        self._steps.append(Step(kind, source, **fields))

    def produce(self, kind: Kind, source: int = 0, **fields: Any) -> int:
        self.step(kind, source, **fields)
        self._registers += 1
        return self._registers - 1

    def fill(self, kind: Kind, source: int, lowest: int = _LOWEST, highest: int = _HIGHEST, **fields: Any) -> None:
        self.step(kind, source, number=self.slot_count, lowest=lowest, highest=highest, **fields)
        self.slot_count += 1

    def fill_grid(self) -> None:
        """This may call the user's function, so every test of the call's form comes before it."""
        self._grid_slot = self.slot_count
        self.step(Kind.GRID, number=self.slot_count)
        self.slot_count += 3

    def watch(self, namespace: object, key: Any, value: Any) -> None:
        if namespace is Closure:
            self.step(Kind.IS, self.attribute(self.produce(Kind.CONSTANT, first=key), "cell_contents"), first=value)
        elif type(namespace) is dict:
            self.step(Kind.HOLDS, first=namespace, second=key, third=value)
        else:
            raise UnusualError

    def attribute(self, source: int, name: str) -> int:
        return self.produce(Kind.ATTRIBUTE, source, first=sys.intern(name))

    def method(self, source: int, name: str) -> int:
        return self.produce(Kind.METHOD, source, first=sys.intern(name))

    def span(self, source: int) -> tuple[int, int]:
        """The registers of the start and the size of the memory that a kernel may reach from a tensor."""
        storage = self.method(source, "untyped_storage")
        return self.method(storage, "data_ptr"), self.method(storage, "nbytes")

    def _items(self, source: int, value: Sequence[Any]) -> list[int]:
        self.step(Kind.HAS_TYPE, source, first=type(value))
        self.step(Kind.HAS_LENGTH, source, number=len(value))
        return [self.produce(Kind.ITEM, source, number=index) for index in range(len(value))]

    # Arguments

    def add_arguments(self, parameters: Sequence[KernelParam]) -> None:
        names = [*(parameter.name for parameter in parameters[: len(self._args)]), *self._kwargs]
        given = dict(zip(names, enumerate([*self._args, *self._kwargs.values()], 1)))
        self._names = tuple(names)
        self._template = {each.name: None if each.name in given else each.default for each in parameters}
        self._template.update(dict.fromkeys(self._kwargs))

        # Constants go first, because they are the cheapest way to find that another recipe is the one.
        run_time = [parameter for parameter in parameters if not parameter.is_constexpr]
        run_time_names = {parameter.name for parameter in run_time}
        for name, (source, value) in given.items():
            if name not in run_time_names:
                self._constant(source, value)
        for parameter in parameters:
            if parameter.name not in given:
                given[parameter.name] = self.produce(Kind.CONSTANT, first=parameter.default), parameter.default
                if parameter.is_constexpr:
                    self._constant(*given[parameter.name])
        for parameter in run_time:
            source, value = given[parameter.name]
            self._argument(source, value, specialize("", [parameter], [value], self._launch)[0], parameter)

    def _argument(self, source: int, value: Any, form: Form, parameter: KernelParam) -> None:
        match form:
            case "constant", _:
                self._constant(source, value)
            case "tuple", _, forms:
                for item in zip(self._items(source, value), value, forms):
                    self._argument(*item, parameter)
            case "scalar", name, divisibility, is_one:
                self._scalar(source, value, name, _alignment(divisibility, parameter), is_one, parameter)
            case "pointer", _, divisibility, _ if type(value) is int:
                self._pointer(source, _alignment(divisibility, parameter))
            case "pointer", _, divisibility, _:
                self._array(source, value, _alignment(divisibility, parameter))
            case "descriptor", element, *_:
                self._descriptor(source, value, element)
            case _:
                raise UnusualError

    def _constant(self, source: int, value: Any) -> None:
        kind = type(value)
        if kind is int or kind is str or (kind is float and abs(value) > 0):  # Not a zero, which has a sign, or a NaN.
            self.step(Kind.EQUALS, source, first=value)
        elif isinstance(value, tuple | list):
            for item in zip(self._items(source, value), value):
                self._constant(*item)
        elif kind is constexpr:
            self.step(Kind.HAS_TYPE, source, first=kind)
            self._constant(self.attribute(source, "value"), value.value)
        else:
            try:
                hash(value)
            except TypeError:
                raise UnusualError from None
            self.step(Kind.IS, source, first=value)

    def _scalar(
        self, source: int, value: Any, name: str, alignment: dict[str, int], is_one: bool, parameter: KernelParam
    ) -> None:
        element = arrays.ELEMENTS[name]
        self.step(Kind.HAS_TYPE, source, first=type(value))
        if element.is_float:
            self.fill(Kind.DOUBLE if element.bits == 64 else Kind.FLOAT, source)
        elif name == "u1":
            self.fill(Kind.INTEGER, source, 0, 1)
        elif parameter.annotation_type:
            self.fill(Kind.INTEGER, source, element.lowest, min(element.highest, _HIGHEST), **alignment)
        elif is_one:
            self.fill(Kind.INTEGER, source, 1, 1)
        elif name == "i32":
            refuses_one = not parameter.do_not_specialize
            self.fill(Kind.INTEGER, source, element.lowest, element.highest, refuses_one=refuses_one, **alignment)
        elif name == "i64":
            self.fill(Kind.INTEGER, source, *((2**31, _HIGHEST) if value > 0 else (_LOWEST, -(2**31) - 1)), **alignment)
        else:
            raise UnusualError

    def _pointer(self, source: int, alignment: dict[str, int]) -> None:
        self.step(Kind.HAS_TYPE, source, first=int)
        self.fill(Kind.INTEGER, source, lowest=0, **alignment)

    def _aligned(self, array: Any, alignment: dict[str, int]) -> dict[str, int]:
        """The limits of an array's address."""
        address, element, device, _ = arrays.reader_for(type(array))(array)
        if device != self._device:
            raise UnusualError
        if address % arrays.ELEMENT_SIZES[element]:  # The Python path has allowed that for this kernel.
            return alignment
        return {**alignment, "zero_bits": alignment["zero_bits"] | arrays.ELEMENT_SIZES[element] - 1}

    def _array(self, source: int, array: Any, alignment: dict[str, int]) -> None:
        is_tensor = arrays.is_torch_tensor(array)
        if not is_tensor and type(array) is not getattr(sys.modules.get("numpy"), "ndarray", None):
            raise UnusualError
        address, _, device, writable = arrays.reader_for(type(array))(array)
        alignment = self._aligned(array, alignment)
        self.arrays[self.slot_count] = source
        self.step(Kind.HAS_TYPE, source, first=type(array))
        self.step(Kind.EQUALS, self.attribute(source, "dtype"), first=array.dtype)
        if not is_tensor:
            if not array.flags.forc:
                raise UnusualError
            self.fill(Kind.BUFFER, source, flags=_CONTIGUOUS | _WRITABLE * writable, **alignment)
            return
        self.step(Kind.IS, self.attribute(source, "is_cpu" if device == arrays.HOST else "is_cuda"), first=True)
        if device != arrays.HOST:
            self.step(Kind.EQUALS, self.method(source, "get_device"), first=device)
        self.fill(Kind.INTEGER, self.method(source, "data_ptr"), lowest=min(address, 1), **alignment)

    def _descriptor(self, source: int, descriptor: Any, element: str) -> None:
        """The limits are those of `TensorDescriptor.validate`."""
        self.step(Kind.HAS_TYPE, source, first=type(descriptor))
        for name in ("block_shape", "padding", "layout"):
            if hasattr(descriptor, name):
                self._constant(self.attribute(source, name), getattr(descriptor, name))
        self._array(self.attribute(source, "base"), descriptor.base, {"zero_bits": 15})
        for size in self._items(self.attribute(source, "shape"), descriptor.shape):
            self.fill(Kind.INTEGER, size, 0, 2**31 - 1)
        *outer, last = self._items(self.attribute(source, "strides"), descriptor.strides)
        for stride in outer:
            self.fill(Kind.INTEGER, stride, 0, zero_bits=16 // arrays.ELEMENT_SIZES[element] - 1)
        self.fill(Kind.INTEGER, last, 1, 1)

    def finish(self, entry: int, state: int, finish: Any, result: Any, kept: Iterable[Any] = ()) -> tuple[int, Any]:
        """The launcher's list entry: the recipe's address, and all that must live as long as it is in use."""
        if self._registers > MOST_REGISTERS or self.slot_count > MOST_SLOTS:
            raise UnusualError
        steps = (Step * len(self._steps))(*self._steps)
        recipe = Recipe(
            positional_count=1 + len(self._args),
            keywords=tuple(self._kwargs),
            steps=ctypes.addressof(steps),
            step_count=len(steps),
            names=self._names,
            template=self._template,
            grid_slot=self._grid_slot,
            entry=entry,
            state=state,
            finish=finish,
            result=result,
        )
        return ctypes.addressof(recipe), (recipe, steps, *kept)


def _alignment(divisibility: int, parameter: KernelParam) -> dict[str, int]:
    matters = not (parameter.do_not_specialize or parameter.do_not_specialize_on_alignment)
    return {"zero_bits": divisibility - 1, "some_bits": 15 if matters and divisibility == 1 else 0}
