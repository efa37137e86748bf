"""The data model from PTX text: whole modules, or the statements of an inline-assembly snippet."""

from __future__ import annotations

import re
import struct
from dataclasses import replace

from tegula.ptx.model import (
    TYPE_BITS,
    Address,
    Arguments,
    BranchTargets,
    Float,
    Function,
    Instruction,
    Integer,
    Label,
    Location,
    Module,
    Name,
    Negated,
    Offset,
    Operand,
    Pair,
    Scope,
    Statement,
    Variable,
    Vector,
    Verbatim,
)
from tegula.ptx.tokens import END, Tokens, is_name

_SPACES = frozenset({".reg", ".param", ".shared", ".global", ".const", ".local"})
_LINKAGES = frozenset({".visible", ".extern", ".weak", ".common"})
_HEX_FLOAT = re.compile(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}")
_DECIMAL_FLOAT = re.compile(r"[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+|[0-9]+\.[0-9]*")
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")


def parse_module(text: str) -> Module:
    """Parse a whole PTX file. Raises `ParseError`."""
    return _Parser(text).module()


def parse_statements(text: str) -> list[Statement]:
    """Parse part of a function's body, such as inline assembly, where `$0` is a `Name`. Raises `ParseError`."""
    return _Parser(text).statements(END)


def _unquote(token: str) -> str:
    def unescape(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 8)]) if len(match[1]) == 3 else match[1]

    return _ESCAPE.sub(unescape, token[1:-1].encode(errors="replace")).decode(errors="replace")


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = Tokens(text)
        self.location: Location | None = None
        self.files: dict[int, str] = {}
        self.names: dict[str, Name] = {}

    def module(self) -> Module:
        tokens = self.tokens
        module = Module(files=self.files)
        while tokens.next != END:
            if tokens.accept(".version"):
                if not re.fullmatch(r"[0-9]+\.[0-9]+", tokens.next):
                    raise tokens.unexpected("a version such as 8.7")
                module.version = tokens.take()
            elif tokens.accept(".target"):
                module.target = ", ".join(self.name_list())
            elif tokens.accept(".address_size"):
                tokens.expect("64")
            elif tokens.next == ".file":
                self.file()
            elif tokens.next == ".section":
                self.skip_past("}")
            elif tokens.next == ".pragma":
                self.skip_past(";")
            else:
                linkage = tokens.take()[1:] if tokens.next in _LINKAGES else None
                if tokens.next in (".entry", ".func"):
                    module.functions.append(self.function(linkage))
                else:
                    module.variables += self.declarations(linkage)
        return module

    def name_list(self) -> list[str]:
        names = [self.tokens.name()]
        while self.tokens.accept(","):
            names.append(self.tokens.name())
        return names

    def skip_past(self, token: str) -> None:
        while self.tokens.take() != token:
            pass

    def string(self) -> str:
        if len(self.tokens.next) < 2 or self.tokens.next[0] != '"':
            raise self.tokens.unexpected("a quoted string")
        return self.tokens.take()

    def file(self) -> None:
        self.tokens.expect(".file")
        index = self.tokens.literal()
        self.files[index] = _unquote(self.string())
        while self.tokens.accept(","):
            self.tokens.literal()

    def function(self, linkage: str | None) -> Function:
        tokens = self.tokens
        is_entry = tokens.take() == ".entry"
        results = self.parameters()
        function = Function(tokens.name(), self.parameters(), is_entry=is_entry, results=results, linkage=linkage)
        while tokens.next.startswith(".") and len(tokens.next) > 1:
            directive = tokens.take()[1:]
            values = [tokens.literal()] if tokens.next[:1].isdigit() else []
            while values and tokens.accept(","):
                values.append(tokens.literal())
            function.directives[directive] = tuple(values)
        if not tokens.accept(";"):
            self.location = None
            function.body = self.block()
        return function

    def parameters(self) -> list[Variable]:
        parameters: list[Variable] = []
        if self.tokens.accept("("):
            while not self.tokens.accept(")"):
                if parameters:
                    self.tokens.expect(",")
                parameters.append(self.declarator(self.declaration_head(None)))
        return parameters

    def declaration_head(self, linkage: str | None) -> Variable:
        """Read a declaration up to its first name."""
        tokens = self.tokens
        if tokens.next not in _SPACES:
            raise tokens.unexpected("a declaration")
        head = Variable(tokens.take()[1:], "", "", linkage=linkage)
        describes_pointee = False
        while tokens.next.startswith("."):
            if tokens.accept(".align"):
                align = tokens.literal()
                head.align = head.align if describes_pointee else align
            elif tokens.accept(".ptr"):
                describes_pointee = True
            elif describes_pointee and tokens.next in _SPACES:
                tokens.take()
            elif tokens.next[1:] in TYPE_BITS:
                head.type = tokens.take()[1:]
            else:
                break
        if not head.type:
            raise tokens.unexpected("a scalar type")
        return head

    def declarator(self, head: Variable) -> Variable:
        tokens = self.tokens
        variable = replace(head, name=tokens.name())
        if tokens.accept("<"):
            variable.count = tokens.literal()
            tokens.expect(">")
        while tokens.accept("["):
            length = 0 if tokens.next == "]" else tokens.literal()
            variable.length = length * (1 if variable.length is None else variable.length)
            tokens.expect("]")
        if tokens.accept("="):
            variable.initializer = self.operand_list("{", "}") if tokens.next == "{" else (self.operand(),)
            if variable.length is None and len(variable.initializer) != 1:
                raise tokens.error(f"{variable.name} is no array, so it takes one value")
        return variable

    def declarations(self, linkage: str | None) -> list[Variable]:
        head = self.declaration_head(linkage)
        variables = [self.declarator(head)]
        while self.tokens.accept(","):
            variables.append(self.declarator(head))
        self.tokens.expect(";")
        return variables

    def block(self) -> list[Statement]:
        self.tokens.open("{")
        body = self.statements("}")
        self.tokens.close("}")
        return body

    def statements(self, closer: str) -> list[Statement]:
        tokens = self.tokens
        body: list[Statement] = []
        while (token := tokens.next) != closer:
            if token == END:
                raise tokens.unexpected(repr(closer))
            if token == "{":
                body.append(Scope(self.block()))
            elif token == ";":
                tokens.take()
            elif token[0] == ".":
                body += self.directive()
            elif tokens.after_next == ":":
                body.append(self.label())
            else:
                body.append(self.instruction())
        return body

    def directive(self) -> list[Statement]:
        tokens = self.tokens
        line = tokens.line
        if tokens.accept(".loc"):
            self.location = Location(tokens.literal(), tokens.literal(), tokens.literal())
            if tokens.next == ",":  # What follows describes inlining, and ends with the line.
                while tokens.line == line and tokens.next != END:
                    tokens.take()
            return []
        if tokens.next == ".file":
            self.file()
            return []
        if tokens.accept(".pragma"):
            text = f".pragma {self.string()};"
            tokens.expect(";")
            return [Verbatim(text)]
        return list(self.declarations(None))

    def label(self) -> Label | BranchTargets:
        name = self.tokens.name()
        self.tokens.expect(":")
        if not self.tokens.accept(".branchtargets"):
            return Label(name)
        labels = tuple(self.name_list())
        self.tokens.expect(";")
        return BranchTargets(name, labels)

    def instruction(self) -> Instruction:
        tokens = self.tokens
        guard: Name | Negated | None = None
        if tokens.accept("@"):
            guard = Negated(self.name()) if tokens.accept("!") else self.name()
        line = tokens.line
        if not (is_name(tokens.next) and tokens.next[0].isalpha()):
            raise tokens.unexpected("an instruction")
        opcode = tokens.take()
        while tokens.next.startswith(".") and len(tokens.next) > 1:
            opcode += tokens.take()
        is_call = opcode.partition(".")[0] == "call"
        operands: list[Operand] = []
        while tokens.next != ";":
            if operands and not tokens.accept(","):
                raise tokens.unexpected("',' or ';'")
            is_list = is_call and tokens.next == "("
            operands.append(Arguments(self.operand_list("(", ")")) if is_list else self.operand())
        tokens.take()
        return Instruction(opcode, tuple(operands), guard, self.location, line)

    def name(self) -> Name:
        text = self.tokens.next
        if text not in self.names:
            self.names[text] = Name(self.tokens.name())
        else:
            self.tokens.take()
        return self.names[text]

    def operand(self) -> Operand:
        tokens = self.tokens
        token = tokens.next
        if token in self.names or is_name(token):
            name = self.name()
            if tokens.next == "|":
                tokens.take()
                return Pair(name, self.name())
            return Offset(name, tokens.constant()) if tokens.next in ("+", "-") else name
        if token == "{":
            return Vector(self.operand_list("{", "}"))
        if token == "[":
            return self.address()
        if tokens.accept("!"):
            return Negated(self.name())
        if not (token[:1].isdigit() or token in ("-", "+", "~", "(")):
            raise tokens.unexpected("an operand")
        return self.number()

    def number(self) -> Integer | Float:
        tokens = self.tokens
        negative = tokens.next == "-"
        digits = tokens.after_next if negative else tokens.next
        if _HEX_FLOAT.fullmatch(digits):
            bits, width = int(digits[2:], 16), 4 * len(digits[2:])
        elif _DECIMAL_FLOAT.fullmatch(digits):
            bits, width = int.from_bytes(struct.pack("<d", float(digits)), "little"), 64
        else:
            return Integer(tokens.constant())
        tokens.accept("-")
        tokens.take()
        return Float(bits ^ (negative << width - 1), width)

    def operand_list(self, opener: str, closer: str) -> tuple[Operand, ...]:
        self.tokens.open(opener)
        items: list[Operand] = []
        while self.tokens.next != closer:
            if items and not self.tokens.accept(","):
                raise self.tokens.unexpected(f"',' or {closer!r}")
            items.append(self.operand())
        self.tokens.close(closer)
        return tuple(items)

    def address(self) -> Address:
        tokens = self.tokens
        tokens.expect("[")
        base = self.name() if is_name(tokens.next) else None
        offset = tokens.constant() if base is None or tokens.next in ("+", "-") else 0
        coordinates = self.operand_list("{", "}") if tokens.accept(",") else ()
        tokens.expect("]")
        return Address(base, offset, coordinates)
