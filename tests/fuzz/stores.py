"""Random stores and atomics. Each writes memory of its own, but for those on the scratch array."""

from tests.fuzz.loads import (
    SMALL,
    block_pointer,
    cast,
    condition,
    descriptor,
    fits_descriptor,
    listed,
    operand,
    whole,
)
from tests.fuzz.patterns import make_pattern, make_window, round_up
from tests.fuzz.writer import FLOATS, Buffer, View, bits_of


def private_base(w, dtype, size, **traits):
    """A pointer to `size` elements that no other program, and no other trip, touches."""
    visit, visits = w.visit()
    pitch = round_up(size, 16) if traits.get("is_aligned") or w.chance(0.7) else size
    return f"{w.buffer(dtype, (visits - 1) * pitch + size, **traits)} + {visit} * {w.number(pitch)}"


def masked(w, pattern, shape):
    mask = pattern.mask(*[str(condition(w, shape))] if w.chance(0.15) else [])
    return f", mask={mask}" if mask else ""


def store(w, value, tolerance=0.0):
    dtype, shape = value.dtype, value.shape
    is_plain = not shape or dtype == "int1"
    kind = w.weighted({"pointers": 12, "block": not is_plain, "descriptor": fits_descriptor(dtype, shape)})
    if kind == "pointers":
        dtype = w.dtype(FLOATS) if dtype in FLOATS and not tolerance and w.chance(0.15) else dtype
        pattern = make_pattern(w, shape, is_injective=True)
        pointers = pattern.pointers(w, private_base(w, dtype, pattern.size, tolerance=tolerance))
        w.line(f"tl.store({pointers}, {value}{masked(w, pattern, shape)})")
        return
    window = make_window(w, shape, 128 // bits_of(dtype) if kind == "descriptor" else 1)
    base = private_base(w, dtype, window.size, tolerance=tolerance, is_aligned=True)
    if kind == "block":
        w.line(f"tl.store({block_pointer(w, base, window, shape)}, {value}, boundary_check={tuple(range(len(shape)))})")
    else:
        w.line(f"{descriptor(w, base, window, shape)}.store({listed(window.offsets)}, {value})")


def store_any(w):
    if value := w.find(lambda v: True):
        store(w, value)


def store_approximation(w):
    """The one kind of result that may differ between targets; nothing else gets to see it."""
    shape = w.shape()
    source = whole(w, "float32", shape, 20)
    forms = (
        "tl.exp({} * 0.25)",
        "tl.exp2({})",
        "tl.erf({} * 0.3)",
        "tl.sigmoid({})",
        "tl.rsqrt(tl.abs({}) + 1)",
        "{} / 7",
    )
    w.define(w.pick(*forms).format(source), "float32", shape)
    store(w, w.variables.pop(), tolerance=1e-5)


def shared_atomic(w):
    """All programs and lanes may meet at one address, so the operation commutes and its result goes unused."""
    dtype, shape = w.pick("int32", "uint32", "int64", "uint64", "float32", "float32", "float64"), w.shape()
    kind = w.pick("add", "add", "min", "max", *["and", "or", "xor"] * (dtype not in FLOATS))
    value, pattern = whole(w, dtype, shape), make_pattern(w, shape)
    pointers = pattern.pointers(w, w.buffer(dtype, pattern.size, SMALL if dtype in FLOATS else None))
    value = f"{value} + 0.5" if dtype in FLOATS else value  # No zeros, whose sign `min` would show.
    w.line(f"tl.atomic_{kind}({pointers}, {value}{masked(w, pattern, shape)}, sem={w.pick('relaxed', 'acq_rel')!r})")


def private_atomic(w):
    dtype, shape = w.pick("int32", "int64", "uint32", "float32", "float16"), w.shape()
    value, pattern = operand(w, dtype, shape, exactly=True), make_pattern(w, shape, is_injective=True)
    pointers = pattern.pointers(w, private_base(w, dtype, pattern.size, bound=SMALL))
    if dtype not in FLOATS and not pattern.conditions and w.chance(0.5):
        w.define(f"tl.atomic_cas({pointers}, {value} & 1, {value})", dtype, shape)
    else:
        kind = "add" if dtype == "float16" else "xchg" if dtype == "float32" else w.pick("add", "xchg", "max", "xor")
        w.define(f"tl.atomic_{kind}({pointers}, {value}{masked(w, pattern, shape)})", dtype, shape)


def _scratch_pointers(w, pattern):
    """Each program has a slab of one array, which it reaches through two arguments that overlap."""
    arguments = w.case.arguments
    if "scratch" not in arguments:
        arguments.update(scratch=Buffer(w.dtype(), 0), alias=View("scratch", w.pick(0, 0, 1, 5, 16)), slab=0)
    program, programs = w.program()
    arguments["slab"] = max(arguments["slab"], round_up(pattern.size + 32, 16))
    arguments["scratch"].size = arguments["slab"] * programs
    return pattern.pointers(w, f"{w.pick('scratch', 'alias')} + {program} * slab + {w.pick(0, 0, 0, 1, 16)}")


def use_scratch(w):
    """A load, a store, or both, through addresses that overlap those of other statements."""
    shape = w.shape()
    pattern = make_pattern(w, shape, is_injective=True)
    pointers, mask = _scratch_pointers(w, pattern), masked(w, pattern, shape)
    dtype, kind = w.case.arguments["scratch"].dtype, w.pick("load", "store", "update", "update")
    if kind == "store":
        value = operand(w, dtype, shape)
    else:
        value = w.define(f"tl.load({pointers}{mask})", dtype, shape)
    if kind == "update":
        value = cast(w, w.define(f"{value} + {operand(w, dtype, shape)}", dtype, shape), dtype)
        pointers = pointers if w.chance(0.4) else _scratch_pointers(w, pattern)
    if kind != "load":  # On one line, so that the reducer cannot make a race of it.
        w.line(f"fence(THREADS); tl.store({pointers}, {value}{mask}); fence(THREADS)")
