"""Pebble has a small scratchpad, a DMA engine, no float64 and no divider."""

from tegula import ir
from tegula.backends.hardware import ALL_DTYPES, DmaEngine, Hardware, MatrixShape, MemorySpace
from tegula.backends.scratchpad.backend import ScratchpadBackend
from tegula.options import Target

PEBBLE = Hardware(
    name="Pebble",
    memory_spaces=(MemorySpace("global"), MemorySpace("local", 96 << 10)),
    dma=DmaEngine(tag_space=5, tags=6, latency=200, bytes_per_cycle=16),
    shared_memory_tag=2,
    vector_bytes=64,
    dtypes=ALL_DTYPES - {"f64"},
    matrix_shapes=(MatrixShape("f16", 8, 8, 8),),
    has_clusters=False,
)


def multiply_instead_of_dividing(kernel):
    """Dividing a float by a power of two is exactly multiplying it by another."""

    def rule(op, builder):
        if isinstance(op, ir.Binary) and op.kind == "div" and op.left.element is ir.f32:
            divisor = ir.constant_of(op.right)
            if divisor in [2.0**power for power in range(-64, 65)]:
                return [builder.binary("mul", op.left, 1 / divisor)]
        return None

    ir.rewrite(kernel.body, rule)


class PebbleBackend(ScratchpadBackend):
    name = "pebble"

    def __init__(self):
        super().__init__(PEBBLE, dma="all")
        self.target = Target("pebble", "pebble1", PEBBLE.warp_size)

    def fingerprint(self):
        """Cached code is keyed by this, so it changes with each release of the plug-in."""
        return f"pebble 0.1.0 {super().fingerprint()}"

    def tile_passes(self, options):
        return [multiply_instead_of_dividing, *super().tile_passes(options)]
