"""Compares a `Math` function with the interpreter's reference, under the bounds that the manual states."""

import re
from pathlib import Path

import numpy as np

from tegula.ir.functions import FUNCTIONS
from tegula.language.extra.calls import math_function
from tests.math.samples import compute, sample_arguments, ulps_apart

_ROWS = re.findall(r"^\| (`.*`) \| (\d+) \| (\d+) \|$", (Path(__file__).parents[2] / "docs/math.md").read_text(), re.M)
BOUNDS = {
    (name, bits): int(bound)
    for names, *bounds in _ROWS
    for name in re.findall(r"`(\w+)`", names)
    for bits, bound in zip((32, 64), bounds)
}
INTERNAL = ("scale", "quotient")
CASES = [(name, signature) for name, forms in FUNCTIONS.items() if name not in INTERNAL for signature in forms]


def label(case):
    name, signature = case
    return "-".join([name, *map(str, dict.fromkeys(signature.arguments))])


def bound_of(name, signature):
    return BOUNDS.get((name, signature.result.bits), 0)


def results(target, name, signature, arguments):
    """The precise form, even where libdevice's name stands for the fast one."""
    return compute(target, math_function(name), arguments, signature.result.numpy)


def arguments_for(name, signature, count, seed=0):
    return sample_arguments(name, [dtype.numpy for dtype in signature.arguments], count, seed)


def errors_of(name, arguments, got, want):
    """In ulps; around the zeros of a function that oscillates, in ulps of its height."""
    errors, x = ulps_apart(got, want), arguments[-1]
    with np.errstate(all="ignore"):
        if re.fullmatch("[jy][01n]", name):
            height = np.where(abs(x) >= (arguments[0] if name[1] == "n" else 0) + 0.5, abs(x) ** -0.5, np.nan)
        elif name == "lgamma":
            height = np.where(x < 0, 1 + abs(np.log(abs(x))) * abs(x), np.nan).astype(x.dtype)
        else:
            return errors
        return np.fmin(errors, np.ceil(abs(got - want) / np.spacing(height.astype(x.dtype))))
