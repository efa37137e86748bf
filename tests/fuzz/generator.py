"""Writes the random kernel of a seed: its control flow, and which statements fill it."""

from tests.fuzz import expressions, idioms, stores
from tests.fuzz.loads import SMALL, condition, load, open_stream, operand, whole
from tests.fuzz.writer import EXACT_UP_TO, INTEGERS, TINY_FLOATS, Loop, Variable, Writer

PRELUDE = """\
import tegula
import tegula.language as tl

@tegula.jit
def fence(THREADS: tl.constexpr):
    if THREADS:
        tl.debug_barrier()

@tegula.jit
def add_and_or(a, b, c, d):
    return a + c, b | d

@tegula.jit
def latest_positive(earlier, later):
    return tl.where(later > 0, later, earlier)

@tegula.jit
def compose(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift

"""


def generate(seed):
    w = Writer(seed)
    if w.chance(0.15):
        w.weighted(idioms.IDIOMS)(w)
        statements(w, w.pick(0, 0, 0, 1), inherits=True)
    else:
        statements(w, w.pick(1, 2, 2, 2, 3, 3, 3, 4, 5, 9))
    return w.case


def statements(w, count, inherits=False):
    """Whatever they compute and leave unused is stored, so that little of a kernel is dead."""
    outer = set() if inherits else set(w.variables)
    for _ in range(count):
        w.weighted(SIMPLE if w.depth >= 3 or len(w.case.lines) > 50 else SIMPLE | COMPOUND)(w)
    for variable in w.carried:
        if variable in outer and w.chance(0.6):
            update(w, variable)
    for variable in list(w.variables):
        if variable not in outer and not variable.is_used:
            stores.store(w, variable)


def update(w, variable):
    value = operand(w, variable.dtype, variable.shape, exactly=True)
    forms = ["{x} + {y}", "{x} + {y}", "{y}", "tl.maximum({x}, {y}).to({x}.dtype)"]
    form = w.pick(*forms, *["{x} * 3 + {y}", "{x} ^ {y}"] * (variable.dtype in INTEGERS))
    w.line(f"{variable.name} = {form.format(x=variable.name, y=value)}")


def carry(w):
    """Declare the variables that a branch or a loop will assign."""
    carried = []
    for _ in range(w.pick(0, 1, 1, 2)):
        source = expressions.subject(w)
        carried.append(w.define(str(source), source.dtype, source.shape))
    w.carried += carried
    return carried


def release(w, carried):
    for variable in carried:
        w.carried.remove(variable)
        variable.is_used = False


def branch(w):
    carried = carry(w)
    with w.block(f"if {condition(w, ())}:"):
        statements(w, w.between(0, 2))
    if w.chance(0.5):
        with w.block("else:"):
            statements(w, w.between(0, 2))
    release(w, carried)


def leave(w):
    if w.loops or w.chance(0.3):
        with w.block(f"if {condition(w, ())}:"):
            statements(w, w.between(0, 1))
            w.line(w.pick("return", *["break", "continue"] * 2 * bool(w.loops)))


def run_loop(w, loop, write_body):
    most = loop.most_trips
    trips = w.pick(*[w.number] * 3, lambda _: f"({operand(w, 'int32', ())} & 15) % {most + 1}")(w.pick(0, *[most] * 7))
    counter, start, step = w.fresh("k"), w.pick(0, 0, 0, 5, -3), w.pick(1, 1, 2, 32, -1, -3)
    is_while = w.chance(0.2)
    if is_while:
        w.line(f"{counter} = 0")
        header, first = f"while {counter} < {trips}:", f"{loop.trip} = {counter}; {counter} += 1"
    else:
        bounds = f"{w.number(start)}, {start} + {trips} * {step}, {w.number(step) if step > 0 else step}"
        hint = w.pick(*[""] * 5, f", num_stages={w.between(1, 4)}", ", loop_unroll_factor=2", ", flatten=True")
        header = f"for {counter} in {'tl.range' if hint else 'range'}({bounds}{hint}):"
        first = f"{loop.trip} = ({counter} - {start}) // {step}"
    with w.block(header):
        w.line(first)
        w.loops.append(loop)
        write_body()
        w.loops.pop()


def advance(w, moves):
    for move in filter(None, moves):
        w.line(move)


def plain_loop(w):
    loop, carried, streams = Loop(w.fresh("trip"), w.between(1, 5 - len(w.loops))), carry(w), []
    for _ in range(w.pick(0, 1, 1, 2)):
        like = w.pick(*carried) if carried else Variable("", w.dtype(), w.shape())
        if like.shape:
            streams.append(
                (like, *open_stream(w, like.dtype, like.shape, None, (w.between(0, len(like.shape) - 1), loop)))
            )

    def write_body():
        for like, text, _ in streams:
            w.define(text, like.dtype, like.shape)
        statements(w, w.between(0, 3))
        advance(w, [move for *_, move in streams])

    run_loop(w, loop, write_body)
    release(w, carried)


def product_loop(w):
    """The loop of a matrix product, with other work mixed in now and then."""
    (dtype, total_type), (m, n, k) = expressions.product_types(w), expressions.product_sides(w)
    loop, streams = Loop(w.fresh("trip"), w.between(1, 6 - 2 * len(w.loops))), []
    for shape, axis in ((m, k), 1), ((k, n), 0):
        is_transposed = w.chance(0.3)
        stored, stored_axis = (shape[::-1], 1 - axis) if is_transposed else (shape, axis)
        text, move = open_stream(w, dtype, stored, SMALL, (stored_axis, loop))
        streams.append((f"tl.trans({text})" if is_transposed else text, shape, move))
    total = w.define(f"tl.zeros(({m}, {n}), tl.{total_type})", total_type, (m, n), SMALL * SMALL * k * loop.most_trips)
    assert total_type in INTEGERS or total.bound <= EXACT_UP_TO[total_type]

    def write_body():
        left, right = (w.define(text, dtype, shape, SMALL) for text, shape, _ in streams)
        if dtype in TINY_FLOATS:
            del w.variables[-2:]
        w.line(f"{total.name} = {expressions.dot(w, left, right, total, total_type)}")
        if w.chance(0.3):
            statements(w, w.between(1, 2))
        advance(w, [move for *_, move in streams])

    run_loop(w, loop, write_body)
    total.is_used = False


def attention_loop(w):
    dtype, (m, n, d) = (
        w.pick("float16", "bfloat16", "float32"),
        (w.pick(16, 64, 64, 128), *w.random.choices((16, 32, 64), k=2)),
    )
    loop, query = Loop(w.fresh("trip"), w.between(1, 5 - len(w.loops))), whole(w, dtype, (m, d))
    (keys, next_keys), (values, next_values) = (open_stream(w, dtype, (n, d), SMALL, (0, loop)) for _ in range(2))
    total, _, mass = state = idioms.start_attending(w, m, d)

    def write_body():
        idioms.attend(w, state, query, keys, values, dtype, condition(w, (m, n)) if w.chance(0.3) else None)
        if w.chance(0.2):
            statements(w, 1)
        advance(w, [next_keys, next_values])

    run_loop(w, loop, write_body)
    total.is_used = mass.is_used = False


SIMPLE = {
    lambda w: load(w, w.dtype(), w.shape()): 3,
    expressions.integer_arithmetic: 8,
    expressions.float_arithmetic: 8,
    expressions.logic: 1,
    expressions.choice: 3,
    expressions.conversion: 4,
    expressions.rearrangement: 8,
    expressions.reduction: 7,
    expressions.scan: 3,
    expressions.ordering: 1,
    expressions.product: 2,
    stores.store_any: 1,
    stores.store_approximation: 1,
    stores.shared_atomic: 1,
    stores.private_atomic: 1,
    stores.use_scratch: 5,
    leave: 2,
}
COMPOUND = {branch: 3, plain_loop: 6, product_loop: 3, attention_loop: 1}
