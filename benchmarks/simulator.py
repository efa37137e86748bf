"""Times the simulator with every check on: `python -m benchmarks.simulator`."""

import timeit

import numpy as np

import tegula
from benchmarks.kernels import products, streaming


def launches():
    generator = np.random.default_rng(0)
    a, b, c = generator.standard_normal((3, 512, 512)).astype(np.float16)
    x, y = generator.standard_normal((2, 1024, 4000), np.float32)
    tiles = {"BM": 128, "BN": 128, "BK": 64, "num_warps": 8}
    return {
        "matmul, 512^3, float16": lambda: products.matmul[(16,)](a, b, c, 512, 512, 512, 512, 1, 512, 1, **tiles),
        "softmax, 1024 x 4000": lambda: streaming.softmax[(1024,)](x, y, 4000, BLOCK=4096, num_warps=8),
        "add, 1000 elements": lambda: streaming.add[(1,)](x, x, y, 1000, BLOCK=1024),
    }


if __name__ == "__main__":
    with tegula.target("simulator"):
        for name, launch in launches().items():
            print(f"{name:24}{1e3 * min(timeit.repeat(launch, number=1, repeat=4)):9.1f} ms")
