"""Gluon: the tile language with layouts, shared memory and asynchronous units in the author's hands."""

import sys

from tegula.gluon import nvidia
from tegula.gluon.runtime import GluonJITFunction, jit
from tegula.language import gluon as language
from tegula.language.aggregates import aggregate
from tegula.language.function import constexpr_function, must_use_result

__all__ = ["GluonJITFunction", "aggregate", "constexpr_function", "jit", "language", "must_use_result", "nvidia"]

# So that `from tegula.gluon.language.nvidia import hopper` finds the modules that are already loaded.
for _name, _module in list(sys.modules.items()):
    if f"{_name}.".startswith(f"{language.__name__}."):
        sys.modules[f"{__name__}.language{_name.removeprefix(language.__name__)}"] = _module
