"""How values pass through branches and loops."""

from __future__ import annotations

from collections.abc import Iterator

from tegula.ir import For, If, Value, While


def flows_through(op: If | For | While) -> Iterator[tuple[Value, list[Value]]]:
    """Each result and carried value, with the values that it may be."""
    if isinstance(op, If):
        yield from ((result, pair) for result, *pair in zip(op.results, op.then.yields, op.otherwise.yields))
        return
    for result, carried, *values in zip(op.results, op.carried, op.initial, op.body.yields):
        yield result, [carried]
        yield carried, values
    if isinstance(op, While):
        yield from ((tested, [carried]) for tested, carried in zip(op.test.arguments, op.carried))
