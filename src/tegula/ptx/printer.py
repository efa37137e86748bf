"""PTX text from the data model."""

from __future__ import annotations

from collections.abc import Sequence

from tegula.ptx.model import (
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


def format_operand(operand: Operand) -> str:
    """Return an operand's text."""
    match operand:
        case Name():
            return operand.text
        case Integer():
            return str(operand.value)
        case Vector():
            return f"{{{_format_list(operand.items)}}}"
        case Address():
            place = _format_sum(operand.base, operand.offset)
            return f"[{place}, {{{_format_list(operand.coordinates)}}}]" if operand.coordinates else f"[{place}]"
        case Float():
            return f"0f{operand.bits:08X}" if operand.width == 32 else f"0d{operand.bits:016X}"
        case Negated():
            return f"!{operand.predicate.text}"
        case Offset():
            return f"{operand.base.text}+{operand.offset}"
        case Pair():
            return f"{operand.first.text}|{operand.second.text}"
        case Arguments():
            return f"({_format_list(operand.items)})"


def _format_list(operands: Sequence[Operand]) -> str:
    return ", ".join([format_operand(operand) for operand in operands])


def _format_sum(base: Name | None, offset: int) -> str:
    if base is None:
        return str(offset)
    return f"{base.text}+{offset}" if offset else base.text


def format_instruction(instruction: Instruction) -> str:
    """Return an instruction's text, with its semicolon."""
    guard = "" if instruction.guard is None else f"@{format_operand(instruction.guard)} "
    if not instruction.operands:
        return f"{guard}{instruction.opcode};"
    return f"{guard}{instruction.opcode} {_format_list(instruction.operands)};"


def _format_variable(variable: Variable) -> str:
    linkage = f".{variable.linkage} " if variable.linkage else ""
    align = f" .align {variable.align}" if variable.align else ""
    text = f"{linkage}.{variable.space}{align} .{variable.type} {variable.name}"
    if variable.count is not None:
        text += f"<{variable.count}>"
    if variable.length is not None:
        text += f"[{variable.length or ''}]"
    if variable.initializer is not None:
        values = _format_list(variable.initializer)
        text += f" = {values}" if variable.length is None else f" = {{{values}}}"
    return text


class _BodyPrinter:
    """Prints statements, with a `.loc` wherever the source location changes."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self.location: Location | None = None

    def move_to(self, location: Location | None, indent: str) -> None:
        if location is not None and location != self.location:
            self.location = location
            self.lines.append(f"{indent}.loc {location.file} {location.line} {location.column}")

    def print(self, statements: Sequence[Statement], indent: str) -> None:
        for statement in statements:
            match statement:
                case Instruction():
                    self.move_to(statement.location, indent)
                    self.lines.append(indent + format_instruction(statement))
                case Label():
                    self.lines.append(f"{statement.name}:")
                case Variable():
                    self.lines.append(f"{indent}{_format_variable(statement)};")
                case Verbatim():
                    self.move_to(statement.location, indent)
                    self.lines.append(indent + statement.text)
                case BranchTargets():
                    self.lines.append(f"{statement.name}: .branchtargets {', '.join(statement.labels)};")
                case Scope():
                    self.lines.append(indent + "{")
                    self.print(statement.body, indent + "\t")
                    self.lines.append(indent + "}")


def _print_function(function: Function, lines: list[str]) -> None:
    linkage = f".{function.linkage} " if function.linkage else ""
    results = f"({', '.join(map(_format_variable, function.results))}) " if function.results else ""
    lines += ["", f"{linkage}.{'entry' if function.is_entry else 'func'} {results}{function.name}("]
    if function.parameters:
        lines.append(",\n".join(f"\t{_format_variable(parameter)}" for parameter in function.parameters))
    lines.append(")")
    lines += [f".{name} {', '.join(map(str, values))}".rstrip() for name, values in function.directives.items()]
    if function.body is None:
        lines.append(";")
    else:
        lines.append("{")
        _BodyPrinter(lines).print(function.body, "\t")
        lines.append("}")


def _quote_path(path: str) -> str:
    """Quote a path in ASCII, the only text that the assembler reads."""
    escaped = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}" for byte in path.encode())
    return f'"{"".join(escaped)}"'


def format_module(module: Module) -> str:
    """Return a module's text, which `parse_module` and NVIDIA's assembler both read."""
    lines = [f".version {module.version}", f".target {module.target}", ".address_size 64", ""]
    lines += [f".file {index} {_quote_path(path)}" for index, path in module.files.items()]
    lines += [f"{_format_variable(variable)};" for variable in module.variables]
    for function in module.functions:
        _print_function(function, lines)
    return "\n".join(lines) + "\n"
