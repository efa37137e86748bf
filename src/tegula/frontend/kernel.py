"""Gives a kernel its parameters, and builds its body."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from tegula import ir
from tegula.errors import CompilationError, Location
from tegula.frontend.frame import Budget
from tegula.frontend.signature import Argument, ConstantArgument, DescriptorArgument, ScalarArgument, TupleArgument
from tegula.frontend.statements import inline_call, run_function
from tegula.language.compile_time import Tuple, admit, tuple_type
from tegula.language.conversions import constant, convert
from tegula.language.descriptors import tensor_descriptor
from tegula.language.dtypes import float32, int32, int64, pointer_type
from tegula.language.function import TileFunction
from tegula.language.tensors import tensor
from tegula.language.tracing import Trace, tracing
from tegula.options import Options, Target


def build_kernel(
    function: TileFunction, arguments: Mapping[str, Argument], options: Options, target: Target
) -> ir.Kernel:
    """The IR of `function`, specialised on `arguments`, which has an entry for each of its parameters."""
    source = function.source
    where = Location(source.file, source.first_line, source.indent, source.indent + len(f"def {function.__name__}"))
    kernel = ir.Kernel(function.__name__, [], ir.Block(), function.explicit_layouts, where)
    builder, budget = ir.Builder(kernel.body, where), Budget()
    with tracing(Trace(builder, options, target, kernel, partial(inline_call, budget))):
        try:
            values = {name: _receive(kernel, name, arguments[name]) for name in function.arg_names}
        except CompilationError as error:
            error.location = where
            raise
        builder.location = None  # The kernel has no caller.
        run_function(budget, function, values)
    return kernel


def _receive(kernel: ir.Kernel, name: str, argument: Argument) -> Any:
    """The value that the kernel's code sees, made from new parameters."""
    match argument:
        case ConstantArgument(value):
            return admit(value)
        case ScalarArgument(type, divisibility, is_one):
            passed = float32 if type.is_floating() and type.primitive_bitwidth < 32 else type
            kernel.parameters.append(ir.Parameter(name, divisibility))
            kernel.body.arguments.append(value := ir.Value(ir.TileType(passed.ir)))
            return constant(1, type) if is_one else convert(tensor(value, passed), type)
        case TupleArgument(items, fields):
            received = [
                _receive(kernel, f"{name}.{fields[index] if fields else index}", item)
                for index, item in enumerate(items)
            ]
            return Tuple(received, tuple_type((), fields))
        case DescriptorArgument(element, block_shape, padding, layout):
            axes, last = range(len(block_shape)), len(block_shape) - 1
            aligned = max(1, 16 // max(1, element.itemsize))  # TMA's rule for strides, in elements.
            base = _receive(kernel, name, ScalarArgument(pointer_type(element), 16))
            sizes = [_receive(kernel, f"{name}.shape.{axis}", ScalarArgument(int32)) for axis in axes]
            kinds = [
                ScalarArgument(int64, is_one=True) if axis == last else ScalarArgument(int64, aligned) for axis in axes
            ]
            strides = [_receive(kernel, f"{name}.strides.{axis}", kind) for axis, kind in enumerate(kinds)]
            return tensor_descriptor(base, sizes, strides, block_shape, padding, layout)
