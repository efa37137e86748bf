"""Prints how the CPU's compile time grows with a kernel's length and with its tile.

python -m benchmarks.compile_scaling
"""

import os
import runpy
import tempfile
import time
from pathlib import Path

import numpy as np

KINDS = {
    "arithmetic": ["a = a * 1.{n} + b", "b = tl.maximum(a, b - {n})"],
    "mixed": [
        "a = a * 1.{n} + b",
        "b += tl.load(x + i + {n}, i < size)",
        "tl.store(out + i + {n}, a, i < size)",
        "a -= tl.sum(b, 0)",
        "if size > {n}: b *= 3",
    ],
}
SOURCE = """
import tegula
import tegula.language as tl

@tegula.jit
def kernel(x, out, size):
    i = tl.arange(0, {tile})
    a = tl.load(x + i, i < size)
    b = a * 2
    {body}
    tl.store(out + i, a + b, i < size)
"""


def compile_seconds(folder, kind, statements, tile):
    lines = KINDS[kind]
    body = "\n    ".join(lines[n % len(lines)].format(n=n) for n in range(statements))
    path = Path(folder, f"{kind}_{statements}_{tile}.py")
    path.write_text(SOURCE.format(tile=tile, body=body))
    kernel, x = runpy.run_path(str(path))["kernel"], np.zeros(8, np.float32)
    start = time.process_time()
    kernel.warmup(x, x, 5, grid=(1,))
    return time.process_time() - start


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TEGULA_CACHE_DIR=folder, TEGULA_TARGET="cpu")
        compile_seconds(folder, "mixed", 5, 16)  # The first kernel pays for imports.
        for kind in KINDS:
            for statements, tile in (200, 1 << 10), (200, 1 << 20), (2000, 1 << 10):
                seconds = compile_seconds(folder, kind, statements, tile)
                print(f"{kind:10} {statements:5} statements, tiles of {tile:7}: {seconds:5.2f} s", flush=True)


if __name__ == "__main__":
    main()
