"""What one running program knows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tegula.ir import Allocate, Op, Value
from tegula.ir.evaluator.memory import Memory

Triple = tuple[int, int, int]

# Work in progress. It pauses to let others run, and yields the op at which it is stuck until one of them acts, if any.
Task = Iterator[Op | None]


@dataclass
class Group:
    """Programs that can meet at a barrier: a cluster, or a whole launch. Only a cluster lists its members."""

    size: int
    arrivals: int = 0
    members: list[Program] = field(default_factory=list)


@dataclass(eq=False)
class Program:
    place: Triple
    grid: Triple
    memory: Memory
    cluster: Group
    launch: Group
    values: dict[Value | None, Any] = field(default_factory=lambda: {None: None})  # An absent operand reads as `None`.
    buffers: dict[Allocate, Any] = field(default_factory=dict)  # As bytes, by the op that allocates them.
    barriers: dict[int, Any] = field(default_factory=dict)  # By address.

    def __getitem__(self, value: Value | None) -> Any:
        return self.values[value]

    def gather(self, values: Sequence[Value]) -> list[Any]:
        return [self.values[value] for value in values]

    def define(self, values: Sequence[Value], contents: Sequence[Any]) -> None:
        self.values.update(zip(values, contents, strict=True))

    def storage(self, op: Allocate) -> Any:
        """A buffer's bytes. They start as NaN or -1, so that a read before any write shows."""
        if op not in self.buffers:
            made = self.buffers[op] = np.full(op.result.type.count * op.element.size, 0xFF, np.uint8)
            self.memory.regions.append(("a local buffer", made.ctypes.data, made.size, True))
        return self.buffers[op]

    def holds(self, predicate: Value | None) -> bool:
        return predicate is None or bool(self.values[predicate])


# The rule for an op that depends on more than its operands. It gives the result, or a sequence of several.
Rule = Callable[[Any, Program], Any]
