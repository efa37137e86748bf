"""Single products, with their operands and exact results."""

import random
from dataclasses import dataclass

import numpy as np

from tegula import ir
from tegula.backends.cpu.dot import Factor, Matrix, plan_dot
from tegula.backends.native.text import constant
from tegula.ir.evaluator.conversion import round_to, to_double
from tests.native.programs import POINTER, argument, build

TYPES = [
    (ir.f32, ir.f32, ir.f32),
    (ir.f64, ir.f64, ir.f64),
    (ir.f16, ir.f16, ir.f32),
    (ir.f16, ir.f16, ir.f16),
    (ir.bf16, ir.bf16, ir.f32),
    (ir.f8e4nv, ir.f8e5, ir.f32),
    (ir.f8e5, ir.f8e5, ir.f16),
    (ir.i8, ir.i8, ir.i32),
    (ir.u8, ir.u8, ir.i32),
    (ir.u8, ir.i8, ir.i32),
]
PADDING = 3  # Elements between the lines of an operand, which leaves them misaligned.


@dataclass(frozen=True)
class Case:
    rows: int
    columns: int
    depth: int
    left: Factor
    right: Factor
    accumulator: ir.DType
    batch: int = 1
    initial: bool = True
    scaled: bool = False
    wanted: tuple = (None, None)  # Rows and columns.

    def artifact(self, processor):
        plan = plan_dot(
            processor,
            self.rows,
            self.columns,
            self.depth,
            left=self.left,
            right=self.right,
            accumulator=self.accumulator,
            batch=self.batch,
        )

        def product(f):
            def matrix(index, factor, shape):
                lines, length = shape[::-1] if factor.transposed else shape
                return Matrix(argument(f, index), length + PADDING, lines * (length + PADDING), next=f["launch"])

            wanted = [None if count is None else constant("i64", count) for count in self.wanted]
            plan.emit(
                f,
                left=matrix(0, self.left, (self.rows, self.depth)),
                right=matrix(1, self.right, (self.depth, self.columns)),
                initial=argument(f, 2) if self.initial else None,
                result=argument(f, 2),
                row_scale=argument(f, 3) if self.scaled else None,
                scratch=f["arena"],
                wanted_rows=wanted[0],
                wanted_columns=wanted[1],
            )

        return build(product, [POINTER] * 4, processor, plan.scratch_size)

    def problem(self):
        """The four arguments, and what the third should become. Floats are small integers, so order cannot matter."""
        generator = np.random.default_rng(0)

        def draw(dtype, *shape):
            if dtype.is_integer:
                return generator.integers(max(dtype.lowest, -999), min(dtype.highest, 999) + 1, shape).astype(
                    dtype.numpy
                )
            return round_to(generator.integers(-4, 5, shape).astype(np.float64), dtype)

        def stored(matrix, factor):
            lines = matrix.transpose(0, 2, 1) if factor.transposed else matrix
            return np.ascontiguousarray(np.concatenate([lines, np.ones_like(lines[..., :1]).repeat(PADDING, -1)], -1))

        left = draw(self.left.dtype, self.batch, self.rows, self.depth)
        right = draw(self.right.dtype, self.batch, self.depth, self.columns)
        sums = draw(self.accumulator, self.batch, self.rows, self.columns)
        scale = draw(self.accumulator, self.batch, self.rows, 1)
        expected = to_double(left, self.left.dtype) @ to_double(right, self.right.dtype)
        expected += self.initial * sums.astype(np.float64) * (scale if self.scaled else 1)
        return [stored(left, self.left), stored(right, self.right), sums, scale], expected.astype(sums.dtype)


def cases(seed, sides=(1, 2, 4, 8, 16, 32, 64, 128), types=TYPES):
    """A random case for each combination of types."""
    choose = random.Random(seed).choice
    flags = (False, True)
    return [
        Case(
            *(choose(sides) for _ in range(3)),
            Factor(left, choose(flags)),
            Factor(right, choose(flags)),
            accumulator,
            batch=choose((1, 1, 2)),
            initial=choose((True, True, False)),
            scaled=choose((True, False, False)),
            wanted=tuple(choose((None,) * 8 + (-3, 1, 5, 7, 17, 33, 61, 2**63 - 1)) for _ in range(2)),
        )
        for left, right, accumulator in types
    ]
