"""Takes the arguments for a kernel that is already compiled, whose types are fixed."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from tegula.frontend.signature import Argument, ConstantArgument, DescriptorArgument, ScalarArgument, TupleArgument
from tegula.runtime import arrays
from tegula.runtime.arrays import RefusedError
from tegula.runtime.parameters import KernelParam
from tegula.runtime.source import type_text
from tegula.runtime.specialization import ArgumentError, Launch, specialize


def gather(name: str, argument: Argument, value: Any, launch: Launch) -> None:
    """Add an argument, refusing one that breaks what the code assumes."""
    if isinstance(argument, ScalarArgument):
        if argument.type.is_ptr():
            if value is None or isinstance(value, numbers.Integral):
                launch.values.append(int(value or 0))
            elif arrays.is_array(value):
                launch.add_array(name, value)
            else:
                raise RefusedError(f"is a {type(value).__name__}, but the kernel was compiled for an array")
        else:
            launch.values.append(float(value) if argument.type.is_floating() else argument.type.ir.fit(value))
        if argument.is_one and value != 1:
            raise RefusedError(f"is {value}, but the kernel was compiled for 1")
        if argument.divisibility > 1 and launch.values[-1] % argument.divisibility:
            raise RefusedError(f"is not a multiple of {argument.divisibility}, but the kernel was compiled for one")
    elif isinstance(argument, DescriptorArgument):
        launch.add_descriptor(name, value)
    elif isinstance(argument, TupleArgument):
        for item, item_value in zip(argument.items, value, strict=True):
            gather(name, item, item_value, launch)


def equivalent_parameters(
    arguments: Mapping[str, Argument], values: Sequence[Any], gathered: Launch
) -> list[KernelParam] | None:
    """Parameters under which every call with the forms of `values` suits the code, for a launcher to learn."""
    parameters = []
    for number, (name, argument) in enumerate(arguments.items()):
        annotation, is_general = "", False
        if isinstance(argument, TupleArgument) or getattr(argument, "divisibility", 1) not in (1, 16):
            return None
        if isinstance(argument, ScalarArgument) and not argument.is_one:
            annotation, is_general = type_text(argument).replace("*k", "*"), argument.divisibility == 1
        is_constant = isinstance(argument, ConstantArgument)
        facts = annotation, annotation, is_constant, False, is_general, False
        parameters.append(KernelParam(number, name, inspect.Parameter.empty, *facts))
    launch = Launch()
    try:
        specialize("", parameters, values, launch)
    except ArgumentError:
        return None
    is_same = [(type(each), each) for each in launch.values] == [(type(each), each) for each in gathered.values]
    return parameters if is_same else None
