"""Functions of elements that are more than a line. They run as Python on a kernel's tiles."""

from __future__ import annotations

import math

import tegula.language as tl
from tegula.language.extra import libdevice
from tegula.ops.planning import Tile

EXACT_NAN = tl.PropagateNan.ALL


def is_float(x: Tile) -> bool:
    return bool(x.dtype.is_floating())


def add(x: Tile, y: Tile) -> Tile:
    return x | y if x.dtype.is_bool() else x + y


def maximum(x: Tile, y: Tile) -> Tile:
    return tl.maximum(x, y, EXACT_NAN)


def minimum(x: Tile, y: Tile) -> Tile:
    return tl.minimum(x, y, EXACT_NAN)


def clamp(x: Tile, low: Tile | None, high: Tile | None) -> Tile:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def _checked_divisor(y: Tile, live: Tile | None) -> Tile:
    """`live` is `None` where PyTorch lets a zero through, as on a GPU."""
    if live is not None:
        tl.device_assert((y != 0) | ~live, "integer division by zero")
    return y


def truncated_remainder(x: Tile, y: Tile, live: Tile | None) -> Tile:
    return x % (y if is_float(x) else _checked_divisor(y, live))


def remainder(x: Tile, y: Tile, live: Tile | None) -> Tile:
    rest = truncated_remainder(x, y, live)
    return tl.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


def truncated_quotient(x: Tile, y: Tile, live: Tile | None) -> Tile:
    return libdevice.trunc(tl.div_rn(x, y)) if is_float(x) else x // _checked_divisor(y, live)


def floored_quotient(x: Tile, y: Tile, live: Tile | None) -> Tile:
    """For floats it agrees with `remainder`, as Python's does, where the floor of the rounded quotient may not."""
    rest = truncated_remainder(x, y, live)
    too_high = ((rest != 0) & ((rest < 0) != (y < 0))).to(x.dtype)
    if not is_float(x):
        return x // y - too_high
    plain, quotient = tl.div_rn(x, y), libdevice.rint(tl.div_rn(x - rest, y) - too_high)
    return tl.where(y == 0, plain, tl.where(quotient == 0, libdevice.copysign(quotient, plain), quotient))


def power(x: Tile, y: Tile) -> Tile:
    if is_float(x):
        return libdevice.pow(x, y)
    result, base = x * 0 + 1, x
    for bit in range(y.dtype.primitive_bitwidth):
        result, base = tl.where((y >> bit & 1) != 0, result * base, result), base * base
    return tl.where((y < 0) & (x != 1) & (x != -1), 0, result)


def shift(x: Tile, by: Tile, direction: str) -> Tile:
    bits = x.dtype.primitive_bitwidth
    beyond = x >> bits - 1 if direction == "right" and x.dtype.is_int_signed() else 0
    return tl.where((by < 0) | (by >= bits), beyond, x << by if direction == "left" else x >> by)


def lerp(start: Tile, end: Tile, weight: Tile) -> Tile:
    near = tl.abs(weight) < 0.5
    return tl.fma(tl.where(near, weight, weight - 1), end - start, tl.where(near, start, end))


def logaddexp(x: Tile, y: Tile) -> Tile:
    return tl.where((x == y) & libdevice.isinf(x), x, maximum(x, y) + libdevice.log1p(tl.exp(-tl.abs(x - y))))


def logit(x: Tile, epsilon: Tile | None) -> Tile:
    if epsilon is not None:
        x = tl.where(epsilon < 0, x, tl.where(x < epsilon, epsilon, tl.where(x > 1 - epsilon, 1 - epsilon, x)))
    return tl.log(tl.div_rn(x, 1 - x))


def sigmoid(x: Tile) -> Tile:
    return 1 / (1 + tl.exp(-x))


def digamma(x: Tile) -> Tile:
    """The recurrence climbs by ten, to where the asymptotic series is good; negative arguments are reflected."""
    mirrored = tl.where(x < 0, 1 - x, x)
    climbed = mirrored + 10
    square = 1 / (climbed * climbed)
    series: Tile = 0.0
    for term in (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):  # Bernoulli numbers over 2k.
        series = (series + term) * square
    value = tl.log(climbed) - 0.5 / climbed - series - sum(tl.div_rn(1.0, mirrored + k) for k in range(9, 0, -1))
    value -= tl.div_rn(1.0, mirrored)
    reflected = value - math.pi * libdevice.cospi(x) / libdevice.sinpi(x)
    return tl.where(x < 0, tl.where(x == tl.floor(x), math.nan, reflected), value)


def scaled_bessel(x: Tile, order: int) -> Tile:
    """`exp(-|x|) I(x)`. Where `I` would overflow, five terms of Hankel's series are exact enough."""
    wide = x.to(tl.float64)
    size = tl.abs(wide)
    term: Tile = 1.0
    series = term
    for k in range(1, 6):
        term = term * ((2 * k - 1) ** 2 - 4 * order) / (8 * k) / size
        series = series + term
    far = series / tl.sqrt(2 * math.pi * size)
    near = (libdevice.cyl_bessel_i1 if order else libdevice.cyl_bessel_i0)(size) * tl.exp(-size)
    value = tl.where(size < 700, near, far)
    return libdevice.copysign(value, wide) if order else value


_GELU_SLOPE, _GELU_CURVE = math.sqrt(2 / math.pi), 0.044715


def gelu(x: Tile, approximate: str) -> Tile:
    if approximate == "tanh":  # (1 + tanh z) / 2 is the sigmoid of 2z.
        return x * sigmoid(x * (2 * _GELU_SLOPE + 2 * _GELU_SLOPE * _GELU_CURVE * x * x))
    return x * (0.5 + 0.5 * tl.erf(x * math.sqrt(0.5)))


def gelu_backward(gradient: Tile, x: Tile, approximate: str) -> Tile:
    if approximate == "tanh":
        gate = sigmoid(x * (2 * _GELU_SLOPE + 2 * _GELU_SLOPE * _GELU_CURVE * x * x))
        return gradient * (gate + x * gate * (1 - gate) * (2 * _GELU_SLOPE + 6 * _GELU_SLOPE * _GELU_CURVE * x * x))
    density = tl.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
    return gradient * (0.5 + 0.5 * tl.erf(x * math.sqrt(0.5)) + x * density)


def silu_backward(gradient: Tile, x: Tile) -> Tile:
    gate = sigmoid(x)
    return gradient * gate * (1 + x * (1 - gate))


def elu(x: Tile, alpha: Tile, scale: Tile, input_scale: Tile) -> Tile:
    return scale * tl.where(x > 0, x, alpha * libdevice.expm1(x * input_scale))


def elu_backward(gradient: Tile, alpha: Tile, scale: Tile, input_scale: Tile, is_result: Tile, x: Tile) -> Tile:
    below = tl.where(is_result != 0, x + alpha * scale, alpha * scale * tl.exp(x * input_scale))
    return gradient * tl.where(x <= 0, input_scale * below, scale)


def softplus(x: Tile, beta: Tile, threshold: Tile) -> Tile:
    return tl.where(x * beta > threshold, x, libdevice.log1p(tl.exp(x * beta)) / beta)


def hardswish_backward(gradient: Tile, x: Tile) -> Tile:
    return tl.where(x <= -3, 0, tl.where(x < 3, gradient * (x / 3 + 0.5), gradient))


def log_sigmoid(x: Tile) -> Tile:
    return minimum(x, 0) - libdevice.log1p(tl.exp(-tl.abs(x)))


def nan_to_num(x: Tile, nan: Tile, high: Tile, low: Tile) -> Tile:
    return tl.where(x != x, nan, tl.where(x == math.inf, high, tl.where(x == -math.inf, low, x)))
