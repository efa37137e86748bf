"""Random loads, and the operands that other statements draw on."""

import math

from tests.fuzz.patterns import along, make_pattern, make_window
from tests.fuzz.writer import FLOATS, INTEGERS, TINY_FLOATS, UNSIGNED, Buffer, HostDescriptor, bits_of

SMALL = 3  # The bound of freshly made whole numbers.


def listed(items):
    return f"[{', '.join(map(str, items))}]"


def fits_descriptor(dtype, shape):
    return dtype != "int1" and bool(shape) and shape[-1] * bits_of(dtype) >= 128 and max(shape) <= 256


def block_pointer(w, base, window, shape):
    sizes, strides = (listed(map(w.number, numbers)) for numbers in (window.sizes, window.strides))
    order = listed(reversed(range(len(shape))))
    return w.let(
        f"tl.make_block_ptr({base}, {sizes}, {strides}, {listed(window.offsets)}, {list(shape)}, {order})", "b"
    )


def descriptor(w, base, window, shape):
    strides = listed([*map(w.number, window.strides[:-1]), 1])
    return w.let(
        f"tl.make_tensor_descriptor({base}, {listed(map(w.number, window.sizes))}, {strides}, {list(shape)})", "d"
    )


def open_stream(w, dtype, shape, bound=None, repeat=None):
    """Prepare to load a tile. Gives the load, and a statement or `None` that moves on as `repeat` asks."""
    kinds = {"pointers": 8, "block": bool(shape) and dtype != "int1", "descriptor": 2 * fits_descriptor(dtype, shape)}
    kind = w.weighted(kinds)
    if kind == "pointers":
        pattern = make_pattern(w, shape, repeat=repeat)
        pointers = w.let(pattern.pointers(w, w.buffer(dtype, pattern.size, bound)), "a")
        mask = pattern.mask(*[str(condition(w, shape))] if w.chance(0.1) else [])
        other = w.pick(
            "", ", other=0.0" if "float" in dtype else ", other=0", ", other=1.0" if "float" in dtype else ", other=1"
        )
        if dtype in FLOATS and bound is None and w.chance(0.2):
            other = ", other=float('-inf')"
        if mask and dtype not in TINY_FLOATS and bound is None and w.chance(0.1):
            other = f", other={operand(w, dtype, shape)}"
        return f"tl.load({pointers}{f', mask={mask}{other}' if mask else ''})", f"{pointers} += {pattern.step}"
    window = make_window(w, shape, 128 // bits_of(dtype) if kind == "descriptor" else 1, repeat)
    steps = [side * (repeat is not None and axis == repeat[0]) for axis, side in enumerate(shape)]
    if kind == "block":
        block = block_pointer(w, w.buffer(dtype, window.size, bound), window, shape)
        padding = "nan" if dtype in FLOATS and bound is None and w.chance(0.3) else "zero"
        load = f"tl.load({block}, boundary_check={tuple(range(len(shape)))}, padding_option={padding!r})"
        return load, f"{block} = tl.advance({block}, {steps})"
    if w.chance(0.5):
        source = w.argument(HostDescriptor(Buffer(dtype, window.size, bound), window.sizes, window.strides, [*shape]))
    else:
        source = descriptor(w, w.buffer(dtype, window.size, bound, is_aligned=True), window, shape)
    offsets = [f"{repeat[1].trip} * {step}" if step else offset for offset, step in zip(window.offsets, steps)]
    return f"{source}.load({listed(offsets)})", None


def load(w, dtype, shape, bound=None):
    if bound is None and dtype in FLOATS and w.chance(0.4):
        bound = SMALL
    return w.define(open_stream(w, dtype, shape, bound)[0], dtype, shape, bound)


def broadcasts_to(small, shape):
    return len(small) <= len(shape) and all(side in (1, full) for side, full in zip(small[::-1], shape[::-1]))


def cast(w, source, dtype):
    if source.dtype == dtype:
        return source
    if dtype == "int1":
        return w.define(f"{source} != 0", dtype, source.shape)
    value = str(source)
    if source.dtype in FLOATS and dtype in INTEGERS:  # Out of range, the result could be anything.
        value = (
            value if source.bound is not None and source.bound < 100 else f"tl.where(tl.abs({value}) < 100, {value}, 7)"
        )
        value = f"tl.abs({value})" if dtype in UNSIGNED else value
    return w.define(f"{value}.to(tl.{dtype})", dtype, source.shape, 1 if source.dtype == "int1" else source.bound)


def invent(w, dtype, shape):
    """A value that comes from no memory."""
    if w.chance(0.3):
        number = w.between(0, 1 if dtype == "int1" else SMALL)
        return w.define(f"tl.full({shape}, {number}, tl.{dtype})", dtype, shape, SMALL)
    terms = [
        f"tl.arange(0, {side}){along(axis, len(shape))} * {w.pick(1, 1, 2, -1, 5)}" for axis, side in enumerate(shape)
    ]
    terms.append(w.pick(f"tl.program_id({w.pick(0, 1)})", f"tl.cast({w.number(w.between(-9, 40))}, tl.int32)"))
    terms += [w.pick(*w.loops).trip] if w.loops and w.chance(0.5) else []
    return cast(w, w.define(" + ".join(terms), "int32", shape), dtype)


def operand(w, dtype, shape, exactly=False):
    """A variable of `dtype` that broadcasts to `shape` or, with `exactly`, has it."""
    found = None
    if w.chance(0.85):
        found = w.find(lambda v: v.dtype == dtype and v.shape == shape) if w.chance(0.7) else None
        found = found or w.find(lambda v: broadcasts_to(v.shape, shape) and (v.shape or not shape or w.chance(0.3)))
    if found is None:
        return (load if w.chance(0.75) else invent)(w, dtype, shape)
    found = cast(w, found, dtype)
    if exactly and found.shape != shape:
        lifted = f"{found}[{', '.join(['None'] * (len(shape) - len(found.shape)) + [':'] * len(found.shape))}]"
        text = f"tl.broadcast_to({lifted}, {shape})" if found.shape else f"tl.full({shape}, {found}, tl.{dtype})"
        return w.define(text, dtype, shape, found.bound)
    return found


def whole(w, dtype, shape, bound=SMALL):
    """A variable of just this type and shape. If it is a float, it holds whole numbers within `bound`."""
    if dtype in INTEGERS:
        return operand(w, dtype, shape, exactly=True)
    found = w.find(lambda v: v.shape == shape and v.bound is not None and v.bound <= bound)
    if found and dtype in FLOATS and w.chance(0.8):
        return cast(w, found, dtype)
    found = w.find(lambda v: v.shape == shape and v.dtype != "int1")
    if bound < SMALL or (found and w.chance(0.5)):
        source = cast(w, found or load(w, "int32", shape), "int32")
        text = f"({source} % {min(bound, SMALL) + 1}).to(tl.float32).to(tl.{dtype})"
        variable = w.define(text, dtype, shape, min(bound, SMALL))
    else:
        variable = load(w, dtype, shape, SMALL)
    if dtype in TINY_FLOATS:
        w.variables.remove(variable)  # Only a product can use it.
    return variable


def condition(w, shape):
    """Truth values that broadcast to `shape`, and are seldom all alike."""
    masked = [pattern for pattern in w.patterns if pattern.shape == shape and pattern.conditions]
    if masked and w.chance(0.4):
        return w.define(f"tl.broadcast_to({w.pick(*masked).mask()}, {shape})", "int1", shape)
    found = w.find(lambda v: v.dtype == "int1" and broadcasts_to(v.shape, shape))
    if found and w.chance(0.5):
        return found
    if not shape and w.chance(0.3) and (tile := w.find(lambda v: v.shape and v.dtype in INTEGERS)):
        return w.define(f"tl.sum({tile}) % 2 == 0", "int1", ())
    dtype = w.dtype()
    left = operand(w, dtype, shape) if math.prod(shape) > 1 or w.chance(0.5) else invent(w, dtype, shape)
    if dtype in INTEGERS and w.chance(0.4):
        return w.define(f"{left} % {w.pick(2, 3)} {w.pick('==', '!=')} 0", "int1", left.shape)
    right = operand(w, dtype, left.shape) if w.chance(0.5) else w.between(0, 2)
    return w.define(f"{left} {w.pick('<', '<=', '>', '>=', '==', '!=')} {right}", "int1", left.shape)
