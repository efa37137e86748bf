"""A small kernel whose every output bit the simulator must share with the hardware."""

import random
import struct
from dataclasses import dataclass

from tests.simulator.harness import run


@dataclass(frozen=True)
class Case:
    name: str
    body: str
    data: bytes
    out: int
    threads: int = 32
    blocks: int = 1
    shared: int = 0
    cluster: int = 1

    def simulate(self):
        return run(
            self.body, self.data, self.out, self.threads, self.blocks, self.shared, cluster=self.cluster
        ).tobytes()


def random_words(count, seed=0):
    generator = random.Random(seed)
    return struct.pack(f"<{count}I", *[generator.getrandbits(32) for _ in range(count)])
