"""What a kernel's `for` and `while` statements can run over. The front end reads these records."""

from __future__ import annotations

from typing import Any

from tegula.errors import CompilationError
from tegula.language.compile_time import unwrap


class Bounds:
    start: Any

    def __init__(self, arg1: Any, arg2: Any = None, step: Any = None) -> None:
        arg1, arg2, step = unwrap(arg1), unwrap(arg2), unwrap(step)
        self.start, self.end = (0, arg1) if arg2 is None else (arg1, arg2)
        self.step = 1 if step is None else step

    def __iter__(self) -> Any:
        raise CompilationError(f"tl.{type(self).__name__} can only follow `for ... in` inside a kernel")


class static_range(Bounds):
    """A loop that is unrolled while compiling, so that its variable is a constexpr."""


class range(Bounds):
    """Python's `range`, with advice for the compiler that never changes a result."""

    def __init__(
        self,
        arg1: Any,
        arg2: Any = None,
        step: Any = None,
        num_stages: int | None = None,
        loop_unroll_factor: int | None = None,
        disallow_acc_multi_buffer: bool = False,
        flatten: bool = False,
        warp_specialize: bool = False,
        disable_licm: bool = False,
    ) -> None:
        super().__init__(arg1, arg2, step)
        self.num_stages, self.loop_unroll_factor = unwrap(num_stages), unwrap(loop_unroll_factor)
        self.flatten, self.warp_specialize, self.disable_licm = bool(flatten), bool(warp_specialize), bool(disable_licm)


class condition:
    """A `while` loop's test, with advice for the compiler."""

    def __init__(self, arg1: Any, disable_licm: bool = False) -> None:
        self.condition, self.disable_licm = unwrap(arg1), bool(disable_licm)
