"""Evaluates the fitted polynomials of `coefficients`."""

from __future__ import annotations

from itertools import zip_longest

from tegula.passes.expansions.coefficients import POLYNOMIALS
from tegula.passes.expansions.lanes import Lane, fma, where


def polynomial(x: Lane, name: str) -> Lane:
    """The fit called `name` at `x`, by Horner's rule. Where it has several pieces, each lane picks its own terms."""
    pieces = POLYNOMIALS[name, x.dtype.bits]
    within = [x < end for end, _, _ in pieces[:-1]]

    def pick(choices: tuple[float, ...]) -> Lane:
        picked = x.like(choices[-1])
        for condition, choice in reversed(list(zip(within, choices))):
            picked = where(condition, choice, picked)
        return picked

    centres = tuple(centre for _, centre, _ in pieces)
    offset = x - pick(centres) if any(centres) else x
    *lower, highest = zip_longest(*(terms for _, _, terms in pieces), fillvalue=0.0)
    total = pick(highest)
    for choices in reversed(lower):
        total = fma(total, offset, pick(choices))
    return total
