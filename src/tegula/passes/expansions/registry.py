"""Finds the expansion of a `Math` function, importing no more modules than it must."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from tegula.ir import f32, f64
from tegula.passes.expansions.lanes import Lane

Expansion = Callable[..., Lane]
ExpansionT = TypeVar("ExpansionT", bound=Expansion)

# Commonest first.
_MODULES = (
    "floats",
    "exponentials",
    "logarithms",
    "error_functions",
    "powers",
    "trigonometry",
    "remainders",
    "integers",
    "directed",
    "gamma",
    "bessel",
)
EXPANSIONS: dict[str, Expansion] = {}
ROUGH_EXPANSIONS: dict[str, Expansion] = {}  # For approximate `f32` ops; each lives beside the precise one.


def expands(function: ExpansionT) -> ExpansionT:
    """Make `function` the expansion of the `Math` function of its name, less a trailing underscore."""
    EXPANSIONS[function.__name__.removesuffix("_")] = function
    return function


def expands_roughly(function: ExpansionT) -> ExpansionT:
    ROUGH_EXPANSIONS[function.__name__.removeprefix("rough_")] = function
    return function


def expands_in_double(function: ExpansionT) -> ExpansionT:
    """Like `expands`, for a function that is written for `f64` alone. `f32` is widened, and rounded at the end."""

    @wraps(function)
    def widened(*arguments: Lane) -> Lane:
        return function(*(x.to(f64) if x.dtype is f32 else x for x in arguments)).to(arguments[-1].dtype)

    expands(widened)
    return function


def find_expansion(name: str, rough: bool) -> Expansion:
    for module in _MODULES:
        if name in EXPANSIONS:
            break
        importlib.import_module(f"{__package__}.{module}")
    return ROUGH_EXPANSIONS.get(name, EXPANSIONS[name]) if rough else EXPANSIONS[name]
