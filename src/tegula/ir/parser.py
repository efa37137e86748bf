"""Reads the text that `printer` writes."""

from __future__ import annotations

import json
import operator
import re
from collections.abc import Callable
from typing import Any, TypeVar, get_args

from tegula.errors import Location, TritonError
from tegula.ir.conformance import check_fields, check_layout
from tegula.ir.core import OPS, Block, Kernel, MalformedError, Op, Parameter, Value
from tegula.ir.printer import FORMAT_VERSION, TYPE_KEYWORDS
from tegula.ir.types import DTYPES, Element, PointerType, Space, TileType, Type
from tegula.ir.verifier import verify
from tegula.layouts import DistributedLayout, SharedLayout

T = TypeVar("T")

_TOKEN = re.compile(r'//[^\n]*|("(?:[^"\\\n]|\\.)*"?|[%#]\w+|-?\d[\d.]*(?:e[+-]?\d+)?|-?[A-Za-z_][\w.]*|\n|\S)')
_WORDS = {"None": None, "True": True, "False": False, **{word: float(word) for word in ("inf", "-inf", "nan")}}
_TYPE_CLASSES = {keyword.strip(): cls for cls, keyword in TYPE_KEYWORDS.items() if keyword}
_END = ""
_MOST_OPEN_SEQUENCES = 32
RECORDS: dict[str, Any] = {cls.__name__: cls for cls in (Parameter, DistributedLayout, SharedLayout)}


class ParseError(TritonError):
    """Text that is not a valid kernel."""


def parse_kernel(text: str) -> Kernel:
    """The verified kernel that `text` holds."""
    parser = _Parser(text.removeprefix("\ufeff"))
    try:
        kernel = parser.kernel()
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise ParseError(f"line {parser.line}: {error}") from None
    except RecursionError:
        raise ParseError(f"line {parser.line}: the text is nested too deeply") from None
    try:
        verify(kernel)
    except MalformedError as error:
        raise ParseError(str(error)) from None
    return kernel


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = [_END, *reversed([token for token in _TOKEN.findall(text) if token])]
        self.line, self.open_sequences = 1, 0
        self.named: dict[str, Any] = {}  # Values and layouts.

    def kernel(self) -> Kernel:
        self.skip_blank_lines()
        if not self.accept("tegula.ir"):
            raise ValueError("this is not tegula's IR, which starts with `tegula.ir` and a version")
        if (version := self.take()) != str(FORMAT_VERSION):
            raise ValueError(f"this is IR format {version}, and this tegula reads format {FORMAT_VERSION}")
        while self.skip_blank_lines().startswith("#"):
            name = self.take()
            self.expect("=")
            self.named[name] = self.literal()
        self.expect("kernel")
        kernel_name, parameters = self.literal(), self.literal()
        if not isinstance(kernel_name, str) or not all(isinstance(item, Parameter) for item in parameters):
            raise ValueError("expected the kernel's name and its parameters")
        explicit_layouts = self.accept("explicit_layouts")
        x, y, z = map(operator.index, self.literal()) if self.accept("cluster_dims") else (1, 1, 1)
        self.expect("{")
        kernel = Kernel(kernel_name, parameters, self.block(), explicit_layouts, self.location(), (x, y, z))
        self.skip_blank_lines()
        self.expect(_END)
        return kernel

    def block(self) -> Block:
        block = Block()
        self.skip_blank_lines()
        if self.accept("^"):
            self.expect("(")
            block.arguments = self.items(self.argument, ")")
        while self.skip_blank_lines() not in ("}", "yield"):
            block.ops.append(self.op())
        if self.accept("yield"):
            self.expect("[")
            block.yields = self.items(lambda: self.lookup(self.take(), "%"), "]")
            self.skip_blank_lines()
        self.expect("}")
        return block

    def argument(self) -> Value:
        name = self.take()
        self.expect(":")
        return self.define(name, Value(self.type()))

    def define(self, name: str, value: Value) -> Value:
        if not name.startswith("%"):
            raise ValueError(f"a value's name starts with %, and {name!r} does not")
        self.named[name] = value
        return value

    def op(self) -> Op:
        names = self.items(self.take, "=") if self.tokens[-1].startswith("%") else []
        if (mnemonic := self.take()) not in OPS:
            raise ValueError(f"unknown op {mnemonic!r}")
        op: Op = self.record(OPS[mnemonic], (":", "?", "@", "\n"))
        for index, name in enumerate(names):
            self.expect("," if index else ":")
            op.results += (self.define(name, Value(self.type(), op)),)
        if self.accept("?"):
            op.hints = tuple(map(str, self.literal()))
        op.location = self.location()
        self.expect("\n")
        return op

    def record(self, cls: Callable[..., T], ends: tuple[str, ...]) -> T:
        in_order: list[Any] = []
        by_name: dict[str, Any] = {}
        while self.tokens[-1] not in ends:
            if in_order or by_name:
                self.expect(",")
            if self.tokens[-2:-1] == ["="]:
                name = self.take()
                self.take()
                by_name[name] = self.literal()
            else:
                in_order.append(self.literal())
        check_fields(record := cls(*in_order, **by_name))
        return record

    def literal(self) -> Any:
        if self.tokens[-1] == "*" or self.tokens[-1] in DTYPES:
            return self.element()
        match token := self.take():
            case "{":
                return self.block()
            case "[":
                return self.sequence("]")
            case "(":
                return tuple(self.sequence(")"))
            case "<":
                (only,) = self.items(self.type, ">")
                return only
            case _ if token in _WORDS:
                return _WORDS[token]
            case _ if token[0] == "%":
                return self.lookup(token, "%")
            case _ if token[0] in '"-0123456789':
                return json.loads(token)
        if token not in RECORDS:
            raise ValueError(f"unexpected {token!r}")
        self.expect("(")
        record = self.record(RECORDS[token], (")",))
        if not isinstance(record, Parameter):
            check_layout(record)
        self.take()
        return record

    def sequence(self, closer: str) -> list[Any]:
        self.open_sequences += 1
        if self.open_sequences > _MOST_OPEN_SEQUENCES:
            raise RecursionError
        found = self.items(self.literal, closer)
        self.open_sequences -= 1
        return found

    def element(self) -> Element:
        if self.accept("*"):
            space: Any = self.take() if self.tokens[-1] in get_args(Space) else "global"
            return PointerType(self.element(), space)
        if (name := self.take()) not in DTYPES:
            raise ValueError(f"unknown type {name!r}")
        return DTYPES[name]

    def type(self) -> Type:
        cls: Any = _TYPE_CLASSES[self.take()] if self.tokens[-1] in _TYPE_CLASSES else TileType
        element = self.element()
        shape = tuple(self.items(lambda: int(self.take()), "]")) if self.accept("[") else ()
        layout: Any = self.lookup(self.take(), "#") if self.tokens[-1].startswith("#") else None
        if layout is not None and type(layout) is not (DistributedLayout if cls is TileType else SharedLayout):
            raise ValueError("a tile takes a DistributedLayout, and a buffer or a descriptor a SharedLayout")
        return cls(element, shape, layout)

    def location(self) -> Location | None:
        if not self.accept("@"):
            return None
        file, numbers = str(self.literal()), []
        while self.accept(":"):
            numbers.append(int(self.take()))
        line, column, end_column = numbers
        return Location(file, line, column, end_column, self.location())

    def lookup(self, name: str, sigil: str) -> Any:
        if not name.startswith(sigil) or name not in self.named:
            raise ValueError(f"{name} is not defined")
        return self.named[name]

    def items(self, read: Callable[[], T], closer: str) -> list[T]:
        found: list[T] = []
        while not self.accept(closer):
            if found:
                self.expect(",")
            found.append(read())
        return found

    def skip_blank_lines(self) -> str:
        while self.accept("\n"):
            pass
        return self.tokens[-1]

    def take(self) -> str:
        if self.tokens[-1] == _END:
            raise ValueError("the text ends too soon")
        self.line += self.tokens[-1] == "\n"
        return self.tokens.pop()

    def accept(self, token: str) -> bool:
        found = self.tokens[-1] == token
        if found and token != _END:
            self.take()
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise ValueError(f"expected {token or 'the end'!r}, found {self.tokens[-1] or 'the end'!r}")
