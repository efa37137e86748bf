"""Kernels from text, by way of a real file."""

import runpy


def kernel_from(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return runpy.run_path(str(path))["kernel"]
