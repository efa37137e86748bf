"""A decoder for each instruction, by the first word of its opcode."""

from tegula.simulator.decoding.site import Decoder
from tegula.simulator.instructions import (
    atomics,
    barriers,
    control,
    copies,
    matrices,
    mbarriers,
    memory,
    registers,
    tensor_copies,
    warp,
    wgmma,
)

DECODERS: dict[str, Decoder] = {
    name: decoder
    for module in (
        registers,
        control,
        memory,
        atomics,
        warp,
        barriers,
        mbarriers,
        copies,
        tensor_copies,
        matrices,
        wgmma,
    )
    for name, decoder in module.DECODERS.items()
}
