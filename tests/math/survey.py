"""Measures the errors that the manual lists: `python -m tests.math.survey [FUNCTION ...]`."""

import sys

from tegula.ir.evaluator.functions import is_vectorised
from tests.math.accuracy import CASES, arguments_for, bound_of, errors_of, label, results

if __name__ == "__main__":
    for name, signature in CASES:
        if name in sys.argv[1:] or len(sys.argv) == 1:
            arguments = arguments_for(name, signature, 1 << 22 if is_vectorised(name) else 1 << 13, seed=1)
            got, want = (results(target, name, signature, arguments) for target in ("cpu", "interpreter"))
            errors = errors_of(name, arguments, got, want)
            worst = [argument[errors.argmax()].item() for argument in arguments]
            print(
                f"{label((name, signature)):24} {errors.max():4} of {bound_of(name, signature):2} at {worst}",
                flush=True,
            )
