"""Plans that move a tile from one distributed layout to another: by renaming, by shuffles or through shared memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from tegula.layouts import gf2
from tegula.layouts.access import WORD_BYTES
from tegula.layouts.linear import LANE_BITS, Columns, DistributedLayout
from tegula.layouts.swizzling import Staging, plan_staging

ROOM_PER_WARP = 4096
"""Scratch bytes that a conversion may take without lowering how many warps fit on a multiprocessor."""
_BARRIER_COST = 16
_MOST_SELECTS = 4
"""Beyond this many selects for each word, shared memory is cheaper than shuffles."""


@dataclass(frozen=True)
class Renaming:
    """Target register r is source register `registers[r]` of the same thread."""

    registers: tuple[int, ...]
    cost: int = 0


@dataclass(frozen=True)
class Exchange:
    """A conversion within each warp. All fields are columns; `t` below is the thread's number.

    Registers travel in packs, which `source_pack` and `target_pack` span. In round k, which counts the combinations of
    `rounds`, a thread offers source register `sent(k) ^ sender(t)`, takes the offer of lane `lane(k) ^ origin(t)`, and
    keeps that as target register `rounds(k) ^ receiver(t)`. Indexing registers by `t` costs one select for each bit.
    """

    source_pack: tuple[int, ...]
    target_pack: tuple[int, ...]
    rounds: tuple[int, ...]
    sent: tuple[int, ...]
    lane: tuple[int, ...]
    sender: tuple[int, ...]
    origin: tuple[int, ...]
    receiver: tuple[int, ...]

    @property
    def stays_in_thread(self) -> bool:
        return not any(self.lane) and self.origin == (*gf2.units(LANE_BITS), *[0] * (len(self.origin) - LANE_BITS))

    @property
    def selects(self) -> int:
        return gf2.Span(self.sender).rank + gf2.Span(self.receiver).rank

    @property
    def cost(self) -> int:
        return (self.selects + 2 * (not self.stays_in_thread)) << len(self.rounds)


Conversion = Renaming | Exchange | Staging


def plan_renaming(source: Columns, target: Columns) -> Renaming | None:
    """The plan that needs no instruction, if there is one."""
    if source.thread != target.thread:
        return None
    registers = gf2.Span(source.register)
    if not all(column in registers for column in target.register):
        return None
    return Renaming(tuple(gf2.table(map(registers.solve, target.register))))


def _plan_exchange(source: Columns, target: Columns, size: int) -> Exchange | None:
    """`target` must hold no element twice in one thread."""
    count = len(source.register)
    in_warp = gf2.Span(source.register + source.lane)
    moves = [mine ^ theirs for mine, theirs in zip(source.thread, target.thread)]
    if not all(column in in_warp for column in (*target.register, *moves)):
        return None

    # A *place* is a source register in the low bits, with a lane above it.
    of_register = [in_warp.solve(column) for column in target.register]
    of_thread = [in_warp.solve(move) ^ ((bit < LANE_BITS) << count + bit) for bit, move in enumerate(moves)]
    packed = [bit for bit, place in enumerate(of_register) if not place >> count][
        : max(gf2.log2(WORD_BYTES // size), 0)
    ]
    rounds = [bit for bit in range(len(of_register)) if bit not in packed]

    # Two lanes that want different registers of one lane must ask in different rounds.
    receiver, origins = [0] * len(moves), gf2.Span()
    clashing = [bit for bit in range(LANE_BITS) if not origins.add(of_thread[bit] >> count)]
    asked = [of_thread[bit] for bit in range(LANE_BITS) if bit not in clashing]
    for bit in clashing:
        if of_thread[bit] in gf2.Span(asked):
            continue
        shift = next((each for each in rounds if (of_thread[bit] ^ of_register[each]) >> count not in origins), None)
        if shift is None:
            return None
        receiver[bit] = 1 << shift
        of_thread[bit] ^= of_register[shift]
        origins.add(of_thread[bit] >> count)
        asked.append(of_thread[bit])

    # Each lane works out from its own number which register its asker wants.
    asked += [lane << count for lane in gf2.extend((place >> count for place in asked), gf2.units(LANE_BITS))]
    by_lane = gf2.Span(place >> count for place in asked)
    wanted = [gf2.apply(asked, by_lane.solve(lane)) % (1 << count) for lane in gf2.units(LANE_BITS)]

    def beyond_lane(place: int) -> int:
        return place % (1 << count) ^ gf2.apply(wanted, place >> count)

    return Exchange(
        source_pack=tuple(of_register[bit] for bit in packed),
        target_pack=tuple(1 << bit for bit in packed),
        rounds=tuple(1 << bit for bit in rounds),
        sent=tuple(beyond_lane(of_register[bit]) for bit in rounds),
        lane=tuple(of_register[bit] >> count for bit in rounds),
        sender=(*wanted, *map(beyond_lane, of_thread[LANE_BITS:])),
        origin=tuple(place >> count for place in of_thread),
        receiver=tuple(receiver),
    )


@lru_cache(maxsize=1024)
def plan_conversion(
    source: Columns,
    target: Columns,
    element_bytes: int,
    room_per_warp: int = ROOM_PER_WARP,
    store_matrices: bool = True,
) -> Conversion:
    """The cheapest plan. `target` may hold fewer elements than `source`, but none twice in one thread."""
    if renaming := plan_renaming(source, target):
        return renaming
    exchange = _plan_exchange(source, target, element_bytes)
    if exchange and (exchange.stays_in_thread or exchange.selects <= _MOST_SELECTS):
        return exchange
    return plan_staging(source, target, element_bytes, room_per_warp << len(source.warp), store_matrices)


def conversion_cost(source: DistributedLayout, target: DistributedLayout, element_bits: int) -> int:
    """Roughly the issue slots that each warp spends on the conversion; 0 if registers are only renamed."""
    plan = plan_conversion(source.columns, target.without_repeats().columns, max(element_bits // 8, 1))
    return plan.cost + (2 * _BARRIER_COST * plan.rounds if isinstance(plan, Staging) else 0)
