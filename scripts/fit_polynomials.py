"""Derives the polynomials and constants of the math expansions.

    python scripts/fit_polynomials.py > src/tegula/passes/expansions/coefficients.py

Each piece is the polynomial of lowest degree whose weighted error is within its tolerance, found by Remez's
exchange on a fine grid.
"""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby, pairwise

import mpmath as mp
import numpy as np

mp.mp.prec = 200
GRID_POINTS = 240
PRECISION = {32: 24, 64: 53}
TURNS_PER_RADIAN_BITS = 1216


@dataclass
class Fit:
    """`weight` turns the polynomial's error into the final result's relative error.

    `tolerance` is in units of `2**-precision`. Each pair of neighbouring `edges` bounds a piece.
    """

    name: str
    function: Callable
    edges: tuple
    weight: Callable | None = None  # The relative error of the polynomial itself, if left out.
    tolerance: float = 0.25
    widths: tuple = (32, 64)


def of_root(function):
    return lambda square: function(mp.sqrt(square))


def erfcx(x):
    return mp.erfc(x) * mp.exp(x * x) if x < 1e3 else mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi)


def folded_erfcx(t):
    x = 2 * (1 + t) / (1 - t)
    return (1 + 2 * x) * erfcx(x) - 1


def erfinv_of_log(w):
    """The `y` with `-log(1 - erf(y)**2) == w`."""
    target = mp.log(mp.exp(-w) / (1 + mp.sqrt(-mp.expm1(-w))))
    y = mp.sqrt(w)
    for _ in range(9):
        y += (mp.log(mp.erfc(y)) - target) * erfcx(y) * mp.sqrt(mp.pi) / 2
    return y


def hankel(order, part):
    """`P - 1` or `Q * x` in `J + iY = sqrt(2 / (pi x)) (P + iQ) exp(i (x - (2 order + 1) pi / 4))`, of `1 / x**2`."""

    def function(inverse_square):
        x = 1 / mp.sqrt(inverse_square)
        turned = mp.mpc(mp.besselj(order, x), mp.bessely(order, x)) * mp.expj((2 * order + 1) * mp.pi / 4 - x)
        amplitude = turned * mp.sqrt(mp.pi * x / 2)
        return amplitude.real - 1 if part == "p" else amplitude.imag * x

    return function


def smooth_y(order):
    """What is left of `Y` without its logarithm and its pole."""
    return of_root(
        lambda x: (mp.bessely(order, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(order, x) - order / x)) / x**order
    )


def stirling(x):
    return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x


def odd_series(name, function, end):
    """`function(x) = x + x**3 * P(x**2)`."""
    return Fit(name, of_root(lambda x: (function(x) - x) / x**3), (0, end), of_root(lambda x: x**3 / function(x)))


def bessel_fits(order):
    def absolute(_):
        return 1

    fits = [
        Fit(f"j{order}", of_root(lambda x: mp.besselj(order, x) / x**order), (0, 4, 16), absolute, 0.1),
        Fit(f"y{order}", smooth_y(order), (0, 4, 16), absolute, 0.1),
        Fit(f"hankel_p{order}", hankel(order, "p"), (0, 1 / 16), absolute),
        Fit(f"hankel_q{order}", hankel(order, "q"), (0, 1 / 16), mp.sqrt),
        Fit(f"i{order}", of_root(lambda x: mp.besseli(order, x) / x**order), (0, 64), tolerance=0.05),
        Fit(f"scaled_i{order}", lambda t: mp.besseli(order, 1 / t) * mp.exp(-1 / t) / mp.sqrt(t), (0, 1 / 16, 1 / 8)),
    ]
    for fit in fits:
        fit.widths = (64,)
    return fits


HALF_LN2 = (-0.3467, 0.3467)
EIGHTH_TURN_SQUARED = 0.63  # With room for an argument whose quadrant was rounded the other way.
FITS = [
    Fit("expm1", lambda r: (mp.expm1(r) - r) / r**2, HALF_LN2, lambda r: r * r / mp.expm1(r), 0.3),
    Fit("rough_exp", lambda r: mp.expm1(r) / r, HALF_LN2, lambda r: r / mp.exp(r), 2, (32,)),
    Fit("exp2", lambda r: (2**r - 1) / r, (-0.5, 0.5), lambda r: r / 2**r),
    Fit("rough_exp2", lambda r: (2**r - 1) / r, (-0.5, 0.5), lambda r: r / 2**r, 2, (32,)),
    odd_series("sinh", mp.sinh, 1),
    Fit("log", lambda f: (mp.log1p(f) - f + f * f / 2) / f**3, (-0.293, 0.4143), lambda f: f**3 / mp.log1p(f)),
    Fit(
        "long_log",
        of_root(lambda s: (2 * mp.atanh(s / 2) - s - s**3 / 12) / s**5),
        (0, 0.1178),
        lambda square: square**2,
        2**-12,
    ),
    Fit("cbrt", mp.cbrt, (1, 2), tolerance=2**9, widths=(32,)),
    Fit("cbrt", mp.cbrt, (1, 2), tolerance=2**23, widths=(64,)),
    odd_series("sin", mp.sin, EIGHTH_TURN_SQUARED),
    Fit(
        "cos",
        of_root(lambda x: (mp.cos(x) - 1 + x * x / 2) / x**4),
        (0, EIGHTH_TURN_SQUARED),
        of_root(lambda x: x**4 / mp.cos(x)),
    ),
    odd_series("atan", mp.atan, 1),
    odd_series("asin", mp.asin, 0.25),
    Fit("erf", of_root(lambda x: mp.erf(x) / x - 1), (0, 1), of_root(lambda x: x / mp.erf(x)), 0.6),
    *(
        Fit("erfc_root", lambda d: mp.erfc(1 + d) ** 0.25, (0, end), lambda d: 4 * mp.erfc(1 + d) ** 0.75, 0.3, (bits,))
        for bits, end in ((32, 3), (64, 5))
    ),
    Fit("erfcx", folded_erfcx, (-1, 1), lambda t: 1 / (1 + folded_erfcx(t))),
    Fit("erfinv", lambda w: erfinv_of_log(w) / mp.sqrt(-mp.expm1(-w)), (0, 2, 6)),
    *(
        Fit("erfinv_tail", lambda u: erfinv_of_log(u**-4) * u * u - 1, edges, lambda _: 1, widths=(bits,))
        for bits, edges in ((32, (0.31, 0.64)), (64, (0.19, 0.4, 0.53, 0.64)))
    ),
    Fit("lgamma", lambda x: mp.loggamma(x) / ((x - 1) * (x - 2)), (0.5, 1, 2, 4, 8), widths=(64,)),
    Fit("stirling", lambda t: stirling(1 / mp.sqrt(t)), (0, 1 / 64), mp.sqrt, 0.05, (64,)),
    Fit("rgamma", lambda f: (mp.rgamma(1 + f) - 1) / f, (-0.5, 0.5), lambda f: f * mp.gamma(1 + f), widths=(64,)),
    *bessel_fits(0),
    *bessel_fits(1),
]
CONSTANTS = {
    "ln2": mp.log(2),
    "ln10": mp.log(10),
    "1/ln2": 1 / mp.log(2),
    "1/ln10": 1 / mp.log(10),
    "log10(2)": mp.log10(2),
    "1/12": mp.mpf(1) / 12,
    "pi/2": mp.pi / 2,
    "sqrt2": mp.sqrt(2),
    "ln(2pi)/2": mp.log(2 * mp.pi) / 2,
}


def divided_differences(nodes, values):
    values = list(values)
    for level in range(1, len(nodes)):
        for i in reversed(range(level, len(nodes))):
            values[i] = (values[i] - values[i - 1]) / (nodes[i] - nodes[i - level])
    return values


def levelled(nodes, values, weights):
    """The polynomial (highest term first) whose weighted error alternates evenly over the nodes, and that error."""
    smooth = divided_differences(nodes, values)
    ripple = divided_differences(nodes, [(-1) ** i / weight for i, weight in enumerate(weights)])
    level = smooth[-1] / ripple[-1]
    terms = []
    for node, one, other in reversed(list(zip(nodes, smooth, ripple))[:-1]):
        terms = [a - node * b for a, b in zip([*terms, one - level * other], [0, *terms])]
    return terms, abs(level)


def remez(grid, values, weights, count, tolerance):
    """The best polynomial of `count` terms, or `None` if even that one exceeds the tolerance."""
    chosen = [round((index + 0.5) * len(grid) / (count + 1) - 0.5) for index in range(count + 1)]
    for _ in range(30):
        terms, level = levelled(*([column[i] for i in chosen] for column in (grid, values, weights)))
        if level > tolerance:
            return None
        errors = [(value - mp.polyval(terms, x)) * weight for x, value, weight in zip(grid, values, weights)]
        if max(map(abs, errors)) < 1.02 * level:
            return terms
        runs = groupby(range(len(grid)), key=lambda i: errors[i] > 0)
        chosen = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
        while len(chosen) > count + 1:
            chosen.pop(0 if abs(errors[chosen[0]]) < abs(errors[chosen[-1]]) else -1)
    raise ArithmeticError("the exchange does not settle")


def rounded(number, bits):
    return float(np.float32(float(number))) if bits == 32 else float(number)


def fit_piece(fit, start, end, bits):
    """Terms are rounded from the lowest up, and the first few roundings are made up for by the terms above."""
    centre = 0.0 if start <= 0 else rounded((start + end) / 2, 32)
    angles = [mp.pi * (i + 0.5) / GRID_POINTS for i in range(GRID_POINTS)]
    points = [(start + end) / 2 - (end - start) / 2 * mp.cos(angle) for angle in angles]
    grid = [x - centre for x in points]
    values = [fit.function(x) for x in points]
    weights = [abs(fit.weight(x) if fit.weight else 1 / value) for x, value in zip(points, values)]
    tolerance = fit.tolerance * mp.mpf(2) ** -PRECISION[bits]
    terms = next(filter(None, (remez(grid, values, weights, count, tolerance) for count in range(2, 60))))
    fixed = []
    while start == 0 and len(fixed) < 2 and len(terms) > 2:
        fixed.append(rounded(terms[-1], bits))
        values = [(value - fixed[-1]) / x for x, value in zip(grid, values)]
        weights = [weight * x for x, weight in zip(grid, weights)]
        terms = remez(grid, values, weights, len(terms) - 1, mp.inf)
    return float(end), centre, (*fixed, *(rounded(term, bits) for term in reversed(terms)))


def constant_parts(number, bits):
    parts = []
    for _ in range(3):
        parts.append(rounded(number - mp.fsum(parts), bits))
    return tuple(parts)


def shown(numbers, bits):
    return f"({', '.join(str(np.float32(number) if bits == 32 else number) for number in numbers)})"


def main():
    print('"""Fitted polynomials and long constants, by name and width. `scripts/fit_polynomials.py` writes this."""')
    print("\n# fmt: off\n# Each piece is its upper end, its centre, and its terms from the constant one up.")
    print("POLYNOMIALS: dict[tuple[str, int], list[tuple[float, float, tuple[float, ...]]]] = {")
    for fit in FITS:
        for bits in fit.widths:
            print(f'    ("{fit.name}", {bits}): [')
            for start, end in pairwise(fit.edges):
                end, centre, terms = fit_piece(fit, start, end, bits)
                piece = f"({end}, {centre}, {shown(terms, bits)}),"
                print(textwrap.fill(piece, 120, initial_indent=" " * 8, subsequent_indent=" " * 12))
            print("    ],")
    print("}\n\nCONSTANTS: dict[tuple[str, int], tuple[float, float, float]] = {")
    for name, number in CONSTANTS.items():
        for bits in PRECISION:
            print(f'    ("{name}", {bits}): {constant_parts(number, bits)},')
    print(f"}}\n\n# The binary fraction of 1 / 2pi.\nTURNS_PER_RADIAN_BITS = {TURNS_PER_RADIAN_BITS}")
    with mp.workprec(TURNS_PER_RADIAN_BITS + 64):
        digits = f"{int(mp.ldexp(1 / (2 * mp.pi), TURNS_PER_RADIAN_BITS)):x}"
    print("TURNS_PER_RADIAN = int(", *(f'    "{line}"' for line in textwrap.wrap(digits, 104)), "    , 16)", sep="\n")


if __name__ == "__main__":
    main()
