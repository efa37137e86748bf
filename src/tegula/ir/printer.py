"""Writes a kernel as text that `parser` reads back.

    tegula.ir 1
    kernel "double" [Parameter("x", divisibility=16)] {
      ^(%0: *f32)
      %1 = load %0 : f32 @ "double.py":6:8:18
      %2 = binary "add", %1, %1 : f32
      store %0, %2
    }

An op's required fields come in order; the others are named, and left out while they have their default.
"""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from tegula.errors import Location
from tegula.ir.core import Block, Kernel, Op, Value
from tegula.ir.types import BufferType, DescriptorType, DType, PointerType, TileType, Type

FORMAT_VERSION = 1
TYPE_KEYWORDS: dict[type[Type], str] = {TileType: "", BufferType: "buffer ", DescriptorType: "descriptor "}


def format_kernel(kernel: Kernel, *, locations: bool = True) -> str:
    printer = _Printer(locations)
    header = ["kernel", json.dumps(kernel.name), printer.literal(kernel.parameters)]
    header += ["explicit_layouts"] * kernel.explicit_layouts
    header += ["cluster_dims", printer.literal(kernel.cluster_dims)] * (kernel.cluster_dims != (1, 1, 1))
    text = f"{' '.join(header)} {printer.block(kernel.body)}{printer.location(kernel.location)}\n"
    layouts = [f"#{number} = {printer.literal(layout)}\n" for layout, number in printer.layouts.items()]
    return f"tegula.ir {FORMAT_VERSION}\n{''.join(layouts)}{text}"


class _Printer:
    def __init__(self, locations: bool) -> None:
        self.shows_locations = locations
        self.numbers: dict[Value, int] = {}
        self.layouts: dict[object, int] = {}
        self.indent = ""

    def block(self, block: Block) -> str:
        outer = self.indent
        self.indent += "  "
        arguments = ", ".join(f"{self.value(value)}: {self.type(value.type)}" for value in block.arguments)
        lines = [f"^({arguments})"] if arguments else []
        lines += [self.op(op) for op in block.ops]
        if block.yields:
            lines.append(f"yield {self.literal(block.yields)}")
        text = "".join(f"{self.indent}{line}\n" for line in lines)
        self.indent = outer
        return f"{{\n{text}{outer}}}"

    def op(self, op: Op) -> str:
        text = f"{', '.join(map(self.value, op.results))} = " if op.results else ""
        text += f"{op.mnemonic} {self.fields(op)}".rstrip()
        if op.results:
            text += f" : {', '.join(self.type(result.type) for result in op.results)}"
        if op.hints:
            text += f" ? {self.literal(op.hints)}"
        return text + self.location(op.location)

    def fields(self, record: Any) -> str:
        parts = []
        in_order = True
        for field in dataclasses.fields(record):
            held = getattr(record, field.name)
            if not field.init:
                continue
            in_order &= field.default is field.default_factory is dataclasses.MISSING and not field.kw_only
            if in_order:
                parts.append(self.literal(held))
            elif held != field.default:
                parts.append(f"{field.name}={self.literal(held)}")
        return ", ".join(parts)

    def literal(self, held: Any) -> str:
        match held:
            case Value():
                return self.value(held)
            case Block():
                return self.block(held)
            case DType() | PointerType():
                return repr(held)
            case TileType() | BufferType() | DescriptorType():
                return f"<{self.type(held)}>"
            case str():
                return json.dumps(held)
            case list():
                return f"[{', '.join(map(self.literal, held))}]"
            case tuple():
                return f"({', '.join(map(self.literal, held))})"
            case _ if dataclasses.is_dataclass(held):
                return f"{type(held).__name__}({self.fields(held)})"
        return repr(held)

    def value(self, value: Value) -> str:
        return f"%{self.numbers.setdefault(value, len(self.numbers))}"

    def type(self, held: Type) -> str:
        text = f"{TYPE_KEYWORDS[type(held)]}{held.element}{list(held.shape) or ''}"
        return text if held.layout is None else f"{text} #{self.layouts.setdefault(held.layout, len(self.layouts))}"

    def location(self, where: Location | None) -> str:
        text = ""
        while where and self.shows_locations:
            text += f" @ {json.dumps(where.file)}:{where.line}:{where.column}:{where.end_column}"
            where = where.caller
        return text
