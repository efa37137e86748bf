"""The steps of a kernel, with the functions that it calls laid out in line."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tegula.ptx import (
    Arguments,
    BranchTargets,
    Function,
    Instruction,
    Label,
    Module,
    Name,
    Operand,
    Scope,
    Statement,
    Variable,
)
from tegula.simulator.decoding.site import Decoder, Site
from tegula.simulator.decoding.symbols import Layout, Names, Storage, Target
from tegula.simulator.errors import InvalidProgramError, SimulationError, UnsupportedError
from tegula.simulator.instructions import DECODERS
from tegula.simulator.instructions.control import jump_to
from tegula.simulator.instructions.system_calls import SYSTEM_CALLS
from tegula.simulator.machine.step import Step

_RETURN = "(return)"
"""The label at the end of a function that was called. No PTX name looks like it."""


@dataclass(slots=True)
class Kernel:
    function: Function
    layout: Layout = field(default_factory=Layout)
    parameters: list[Storage] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


def decode_kernel(module: Module, function: Function, global_variables: dict[str, Storage]) -> Kernel:
    kernel = Kernel(function)
    module_names = Names(kernel.layout)
    module_names.symbols.update(global_variables)
    for variable in module.variables:
        if variable.space == "shared":
            module_names.declare(variable)
    names = Names(kernel.layout, module_names)
    for parameter in function.parameters:
        names.symbols[parameter.name] = storage = kernel.layout.allocate(parameter, "param")
        kernel.parameters.append(storage)
    _Walker(module, module_names, kernel.steps).scope([*(function.body or ()), Instruction("exit")], names)
    return kernel


def _call_parts(instruction: Instruction) -> tuple[Sequence[Operand], str, Sequence[Operand]]:
    match instruction.operands:
        case [Arguments(results), Name(callee), Arguments(arguments)]:
            return results, callee, arguments
        case [Arguments(results), Name(callee)]:
            return results, callee, ()
        case [Name(callee), Arguments(arguments)]:
            return (), callee, arguments
        case [Name(callee)]:
            return (), callee, ()
    raise UnsupportedError("the simulator does not implement indirect calls")


class _Walker:
    def __init__(self, module: Module, module_names: Names, steps: list[Step]) -> None:
        self.files, self.module_names, self.steps = module.files, module_names, steps
        self.functions = {function.name: function for function in module.functions if function.body is not None}
        self.calling: list[str] = []

    def scope(self, statements: Sequence[Statement], parent: Names) -> None:
        names = Names(parent.layout, parent)
        targets = {statement.name: Target() for statement in statements if isinstance(statement, Label)}
        names.symbols.update(targets)
        for statement in statements:
            match statement:
                case Instruction():
                    self.instruction(statement, names)
                case Label():
                    if targets[statement.name].index >= 0:
                        raise InvalidProgramError(f"the label {statement.name} is defined twice")
                    targets[statement.name].index = len(self.steps)
                case Variable():
                    names.declare(statement)
                case BranchTargets():
                    names.symbols[statement.name] = tuple(statement.labels)
                case Scope():
                    self.scope(statement.body, names)

    def instruction(self, instruction: Instruction, names: Names) -> None:
        try:
            name = instruction.name
            if name == "call":
                self.call(instruction, names)
            elif name == "ret" and self.calling:
                self.add(instruction, names, lambda site: jump_to(site.label(Name(_RETURN))))
            elif name in DECODERS:
                self.add(instruction, names, DECODERS[name])
            else:
                raise UnsupportedError(f"the simulator does not implement {instruction.opcode}")
        except SimulationError as error:
            error.related.append(("called at" if error.related else "at", Step(instruction, self.files).place))
            raise

    def add(self, instruction: Instruction, names: Names, decode: Decoder) -> Step:
        step = Step(instruction, self.files)
        site = Site(step, names)
        if instruction.guard is not None:
            step.guard = site.source(instruction.guard, "pred")
            step.guard_reads, step.reads = step.reads, []
        step.action = decode(site) or step.action
        site.finish()
        self.steps.append(step)
        return step

    def call(self, instruction: Instruction, names: Names) -> None:
        results, callee, arguments = _call_parts(instruction)
        if callee not in self.functions:
            if callee not in SYSTEM_CALLS:
                raise UnsupportedError(f"the kernel calls {callee}, which the PTX does not define")
            self.add(instruction, names, lambda site: SYSTEM_CALLS[callee](site, results, arguments))
            return
        function, end = self.functions[callee], Target()
        if callee in self.calling:
            raise UnsupportedError(f"the simulator does not implement recursion, but {callee} calls itself")
        if (len(results), len(arguments)) != (len(function.results), len(function.parameters)):
            raise InvalidProgramError(f"the call does not match the parameters and results of {callee}")
        if instruction.guard is not None:
            skip = self.add(instruction, names, lambda site: jump_to(end))
            taken = skip.guard
            skip.guard = taken and (lambda registers: ~taken(registers))
        frame = Names(names.layout, self.module_names)
        frame.symbols[_RETURN] = end
        site = Site(Step(instruction, self.files), names)
        for formal, actual in zip([*function.results, *function.parameters], [*results, *arguments]):
            frame.symbols[formal.name] = site.storage(actual) or site.register(actual, formal.type)
        self.calling.append(callee)
        self.scope(function.body or (), frame)
        self.calling.pop()
        end.index = len(self.steps)
