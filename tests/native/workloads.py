"""One small case of each of the benchmarks' kernels, for targets that do not run them all."""

import numpy as np

from tests.kernels import test_benchmark_kernels
from tests.targets import Target

WORKLOADS = {
    "add": (np.float32, 2064),
    "bias_gelu": (np.float32, 272),
    "softmax": (np.float32, 400, 512),
    "layer_norm": (np.float32, 37, 64),
    "cross_entropy": (np.float32, 1237),
    "transpose": (np.float32, 67, 45),
    "cumsum": (100, 128),
    "embedding": (np.float32, 11, 45),
    "matmul": (np.float16, 67, 35, 41),
    "matmul_of_8_bit_floats": (),
    "matmul_descriptors": (np.float32, 67, 40, 24),
    "attention": (np.float32, 48, 16, 16, 16, 4),
    "matmul_of_a_transposed_operand": (np.float32, "right"),
}


def check_workload(name, target):
    getattr(test_benchmark_kernels, f"test_{name}")(Target(target), *WORKLOADS[name])
