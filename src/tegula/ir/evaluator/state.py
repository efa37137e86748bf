"""What one running program knows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tegula.ir import Op, Value
from tegula.ir.evaluator.memory import Memory

Triple = tuple[int, int, int]

# Work in progress. It pauses to let others run, and yields the op at which it is stuck until one of them acts, if any.
Task = Iterator[Op | None]


@dataclass
class Program:
    place: Triple
    grid: Triple
    memory: Memory
    values: dict[Value | None, Any] = field(default_factory=lambda: {None: None})  # An absent operand reads as `None`.
    buffers: dict[Op, Any] = field(default_factory=dict)  # By the op that allocates them.
    barriers: dict[int, Any] = field(default_factory=dict)  # By address.

    def __getitem__(self, value: Value | None) -> Any:
        return self.values[value]

    def gather(self, values: Sequence[Value]) -> list[Any]:
        return [self.values[value] for value in values]

    def define(self, values: Sequence[Value], contents: Sequence[Any]) -> None:
        self.values.update(zip(values, contents, strict=True))

    def holds(self, predicate: Value | None) -> bool:
        return predicate is None or bool(self.values[predicate])


# The rule for an op that depends on more than its operands. It gives the result, or a sequence of several.
Rule = Callable[[Any, Program], Any]
