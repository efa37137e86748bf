"""Branches on run-time conditions, and how variables meet again after them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.frontend.frame import EXIT, MAX_NESTING, RESULT, RETURNING, Frame, Unavailable
from tegula.language.arithmetic import truth
from tegula.language.shapes import item
from tegula.language.structure import leaves, map_leaves, outline, placeholder, settle, type_text
from tegula.language.tensors import tensor

Action = Callable[[], object]
CHOICE = "<choice>"  # Holds the value of `a if c else b`.

_MISMATCHES = {
    RESULT: "Inconsistent return types for the result",
    CHOICE: "Ternary expression with dynamic condition has inconsistent types",
}
_MISSING = Unavailable("only one side of a run-time `if` assigns it", "give it a value before the `if`")


def decide(value: Any) -> bool | tensor:
    """A condition as Python's truth value where it is known, or else as one `int1`."""
    if not isinstance(value, tensor):
        return bool(value)
    if isinstance(value.handle.producer, ir.Constant):
        return bool(value.handle.producer.value)
    if value.numel != 1:
        raise CompilationError(
            f"Boolean value of Tensor with more than one value is ambiguous: the condition is {value}",
            hint="choose for each element with tl.where, or reduce the tile first",
        )
    return truth(item(value))


@dataclass
class _Arm:
    variables: dict[str, Any]
    block: ir.Block = field(default_factory=ir.Block)
    live: bool = True

    def run(self, frame: Frame, action: Action) -> None:
        frame.variables, frame.live = self.variables, True
        if frame.budget.nesting == MAX_NESTING:
            raise CompilationError(
                f"run-time branches are nested more than {MAX_NESTING} deep",
                hint="each `elif` nests; use separate `if`s, or look the value up with tl.load",
            )
        frame.budget.nesting += 1
        with frame.builder.inside(self.block):
            action()
        frame.budget.nesting -= 1
        self.variables, self.live = frame.variables, frame.live

    def needs(self, name: str, frame: Frame) -> bool:
        """Whether code that follows this arm can read the variable."""
        if name in (EXIT, RESULT):
            return name in self.variables
        exit = self.variables[EXIT]
        has_returned = frame.loop_depth == 0 or (not isinstance(exit, tensor) and exit == RETURNING)
        return self.live or (name in self.variables and not has_returned)


def branch(frame: Frame, condition: tensor, then: Action, otherwise: Action, rest: Action | None = None) -> None:
    """Build an `If`. Where one arm always jumps away, the `rest` of the statements go in the other, with no flag."""
    where, before = frame.builder.location, frame.variables
    arms = [_Arm(dict(before)), _Arm(dict(before))]
    arms[0].run(frame, then)
    arms[1].run(frame, otherwise)
    if rest and frame.budget.is_shallow and arms[0].live != arms[1].live:
        arms[arms[1].live].run(frame, rest)

    frame.builder.location = where
    merged: dict[str, Any] = {}
    passed: list[tuple[str, list[Any]]] = []
    for name in arms[0].variables | arms[1].variables:
        values = [arm.variables.get(name, _MISSING) for arm in arms]
        if values[0] is not values[1]:
            values = _reconcile(frame, name, arms, values, before)
        if values[0] is not values[1]:
            passed.append((name, values))
        merged[name] = values[0]

    pairs = [pair for _, values in passed for pair in zip(*map(leaves, values))]
    for index, arm in enumerate(arms):
        arm.block.yields = [pair[index] for pair in pairs if pair[0] is not pair[1]]
    results = iter(frame.builder.append(ir.If(condition.handle, arms[0].block, arms[1].block)))
    joined = iter([first if first is second else next(results) for first, second in pairs])
    merged.update({name: map_leaves(values[0], lambda _: next(joined)) for name, values in passed})
    frame.variables, frame.live = merged, arms[0].live or arms[1].live


def _reconcile(frame: Frame, name: str, arms: list[_Arm], values: list[Any], before: dict[str, Any]) -> list[Any]:
    """One value for each arm, of equal outlines; the same object twice if nothing needs to pass through the `If`."""
    needed = [arm.needs(name, frame) for arm in arms]
    if not any(needed):
        return [_MISSING] * 2
    if not all(needed):
        value, idle = values[needed[1]], arms[needed[0]]
        if value is before.get(name, _MISSING):
            return [value] * 2
        with frame.builder.inside(idle.block):
            filler = map_leaves(value, placeholder)
        return [filler, value] if needed[1] else [value, filler]
    for value in values:
        if isinstance(value, Unavailable):
            return [value] * 2

    settled = []
    for arm, own, other in zip(arms, values, values[::-1]):
        with frame.builder.inside(arm.block):
            settled.append(settle(own, other))
    if outline(settled[0]) == outline(settled[1]):
        return settled
    difference = (
        f"is {type_text(settled[0])} on one side of a run-time condition, but {type_text(settled[1])} on the other"
    )
    if name == "_" or (name != RESULT and not (arms[0].live and arms[1].live)):
        return [Unavailable(f"it {difference}")] * 2
    subject = _MISMATCHES.get(name, f"Mismatched type for {name}")
    raise CompilationError(
        f"{subject}: it {difference}", hint="cast or broadcast one of them, or branch on a constexpr"
    )
