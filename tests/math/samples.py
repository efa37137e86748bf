"""Arguments that probe a function, and the means to run it and measure its error."""

import numpy as np

import tegula
import tegula.language as tl
from tegula.backends.interpreter import InterpreterBackend
from tegula.passes.expansions import expand_ops


class ExpandingBackend(InterpreterBackend):
    """Runs every expansion, even those that today's targets have no need of."""

    name = "expanding"

    def compile(self, kernel, options):
        expand_ops(kernel, lambda op: False)
        return super().compile(kernel, options)


@tegula.jit
def apply(out, arguments, FUNCTION: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, FUNCTION(*[tl.load(argument + at) for argument in arguments]))


def compute(target, function, arguments, dtype):
    """`target` is a test's target, a back end, or the name of one."""
    out = np.zeros(len(arguments[0]), dtype)
    block = min(len(out), 128 if getattr(target, "has_threads", False) else 4096)
    launcher = apply[(len(out) // block,)]
    if hasattr(target, "launch"):
        target.launch(launcher, out, tuple(arguments), function, block)
    else:
        with tegula.target(target):
            launcher(out, tuple(arguments), function, block)
    return out


def edge_values(dtype):
    limits = np.finfo(dtype)
    sizes = [0, 0.5, 1, 1.5, 2, 2.5, 3, 10, 2.0**31, 2.0**32, 2.0**63, np.inf, np.nan]
    sizes = np.array([*sizes, limits.max, limits.tiny, limits.smallest_subnormal], dtype)
    return np.concatenate([sizes, -sizes])


def random_bits(random, dtype, count):
    return np.frombuffer(random.bytes(count * np.dtype(dtype).itemsize), dtype).copy()


def sample(random, dtype, count):
    """Edge values, then a shuffled mix of everyday numbers and arbitrary bit patterns."""
    if np.issubdtype(dtype, np.integer):
        limits = np.iinfo(dtype)
        numbers = random_bits(random, dtype, count) >> random.integers(0, limits.bits, count).astype(dtype)
        numbers[:4] = 0, 1, limits.min, limits.max
        return numbers
    share, edges = count // 4, edge_values(dtype)
    spread = random.choice([-1, 1], share) * np.exp2(random.uniform(-12, 10, share))
    everyday = np.concatenate([random.uniform(-1, 1, share), random.uniform(-12, 12, share), spread]).astype(dtype)
    numbers = random.permutation(np.concatenate([everyday, random_bits(random, dtype, share)]))
    numbers[np.isnan(numbers)] = np.nan  # NumPy treats signalling NaNs apart.
    numbers[: len(edges)] = edges
    return numbers


def sample_arguments(name, dtypes, count, seed=0):
    """Where there are several, the first quarter pairs up edge values at random."""
    random = np.random.default_rng(seed)
    arguments = [sample(random, dtype, count) for dtype in dtypes]
    for argument in arguments:
        if argument.dtype.kind == "f" and len(arguments) > 1:
            argument[: count // 4] = random.choice(edge_values(argument.dtype), count // 4)
    if name in ("jn", "yn"):
        arguments[0] = random.integers(-1, 24, count).astype(np.int32)
    if name.startswith("fma"):  # Sums that nearly cancel.
        with np.errstate(all="ignore"):
            arguments[2][-count // 8 :] = -(arguments[0] * arguments[1])[-count // 8 :]
    return arguments


def ulps_apart(got, want):
    """How many floats lie from one to the other. Unlike signs or a lone NaN count as infinitely many."""
    if want.dtype.kind in "iub":
        return np.where(got == want, 0, np.inf)
    bits = f"i{want.itemsize}"
    with np.errstate(invalid="ignore"):
        got_nan, want_nan = got != got, want != want
    apart = np.abs(got.view(bits).astype(np.int64) - want.view(bits))
    unlike = (got_nan != want_nan) | ((got.view(bits) < 0) != (want.view(bits) < 0))
    return np.where(got_nan & want_nan, 0, np.where(unlike, np.inf, apart))


def assert_within(bound, errors, arguments, got, want):
    worst = errors.argmax()
    given = [argument[worst] for argument in arguments]
    assert errors[worst] <= bound, f"{errors[worst]} off at {given}: {got[worst]!r}, not {want[worst]!r}"
