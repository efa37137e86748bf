"""Structured control flow. Conditions and bounds are scalars, and every block has one exit."""

from __future__ import annotations

from collections.abc import Sequence

from tegula.ir.core import Block, Op, Value, op, require
from tegula.ir.types import TileType, Type, i1


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _agree(*groups: Sequence[Value]) -> bool:
    """Whether the groups have the same types. Layouts may differ until those of the last, the results, are chosen."""
    return len({len(group) for group in groups}) == 1 and all(
        len({(type(value.type), value.element, value.shape) for value in column}) == 1
        and (column[-1].type.layout is None or len({value.type.layout for value in column} - {None}) == 1)
        for column in zip(*groups)
    )


@op("if")
class If(Op):
    """Run one of two blocks, and give what it yields."""

    condition: Value
    then: Block
    otherwise: Block

    def result_types(self) -> Sequence[Type]:
        return _types(self.then.yields)

    def verify(self) -> None:
        require(self.condition.type == TileType(i1), "the condition is not one i1")
        require(_agree(self.then.yields, self.otherwise.yields, self.results), "the branches yield different types")


@op("for")
class For(Op):
    """Run `body` for `start`, `start + step`, ... while below `stop`.

    The step is positive, and the counter does not wrap on its way past `stop`. `body` takes the counter and then the
    carried values, and yields their next values; the results are the last ones.
    """

    start: Value
    stop: Value
    step: Value
    initial: list[Value]
    body: Block
    num_stages: int | None = None
    unroll: int | None = None
    flatten: bool = False
    warp_specialize: bool = False
    hoist: bool = True  # Whether invariant ops may leave the loop.

    @property
    def counter(self) -> Value:
        return self.body.arguments[0]

    @property
    def carried(self) -> list[Value]:
        return self.body.arguments[1:]

    def result_types(self) -> Sequence[Type]:
        return _types(self.carried)

    def verify(self) -> None:
        counter = self.counter.type
        require(counter.element.is_integer and counter.element.bits >= 32 and not counter.shape, "wrong counter type")
        require(_types([self.start, self.stop, self.step]) == [counter] * 3, "the bounds are not of the counter's type")
        require(_agree(self.initial, self.carried, self.body.yields, self.results), "a carried value changes type")


@op("while")
class While(Op):
    """Run `body` as long as `test` yields true.

    Both blocks take the carried values. `test` yields one `i1`, and `body` their next values; the results are the
    last ones.
    """

    initial: list[Value]
    test: Block
    body: Block
    hoist: bool = True

    @property
    def carried(self) -> list[Value]:
        return self.body.arguments

    def result_types(self) -> Sequence[Type]:
        return _types(self.carried)

    def verify(self) -> None:
        require(_types(self.test.yields) == [TileType(i1)], "the test does not yield one i1")
        groups = self.initial, self.test.arguments, self.carried, self.body.yields, self.results
        require(_agree(*groups), "a carried value changes type")
