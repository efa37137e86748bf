"""Answers PyTorch's question of which arguments a kernel writes to, which it asks by walking Triton's MLIR.

The module that it is given has one function, which loads from every parameter and stores to those that are written.
Without it, `torch.compile` warns, and copies every argument of a user's kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace

from tegula.options import Options, Target
from tegula.runtime import source
from tegula.runtime.writes import written_parameters

ir = SimpleNamespace(context=object, load_dialects=lambda context: None)


class _Entity:
    """A value or a region."""

    def id(self) -> int:
        return id(self)


@dataclass(eq=False)
class _Block(_Entity):
    arguments: Sequence[_Entity]
    region: _Entity

    def get_num_arguments(self) -> int:
        return len(self.arguments)

    def get_argument(self, index: int) -> _Entity:
        return self.arguments[index]

    def get_parent(self) -> _Entity:
        return self.region


@dataclass
class _Operation:
    name: str
    block: _Block | None = None
    operands: Sequence[_Entity] = ()
    regions: Sequence[_Entity] = ()
    symbol: str | None = None

    def get_name(self) -> str:
        return self.name

    def get_block(self) -> _Block | None:
        return self.block

    def get_num_operands(self) -> int:
        return len(self.operands)

    def get_operand(self, index: int) -> _Entity:
        return self.operands[index]

    def get_num_results(self) -> int:
        return 0

    def get_num_regions(self) -> int:
        return len(self.regions)

    def get_region(self, index: int) -> _Entity:
        return self.regions[index]

    def get_str_attr(self, name: str) -> str | None:
        return self.symbol


@dataclass
class _Module:
    operations: Sequence[_Operation]  # Inner ones first.

    def verify(self) -> bool:
        return True

    def walk(self, visit: Callable[[_Operation], object]) -> None:
        for operation in self.operations:
            visit(operation)


class ASTSource(source.ASTSource):
    def make_ir(
        self, target: Target, options: Options, codegen_fns: object, modules: object, context: object
    ) -> _Module:
        for number, name in enumerate(self.arguments):
            if self.signature[name] == "constexpr" and (number,) not in self.constants:
                raise ValueError(f"what {self.name} writes to may depend on '{name}', whose value was not given")
        kernel = self.build(options, target)
        block = _Block([_Entity() for _ in kernel.parameters], _Entity())
        loads = [_Operation("tt.load", block, [argument]) for argument in block.arguments]
        stores = [_Operation("tt.store", block, [block.arguments[at]]) for at in sorted(written_parameters(kernel))]
        function = _Operation("tt.func", regions=[block.region], symbol=self.name)
        return _Module([*loads, *stores, _Operation("tt.return", block), function])
