"""The compiler under test, by Triton's names: tegula, or stock Triton in the process that measures the peer."""

import os

PEER_VARIABLE = "BENCHMARK_STOCK_TRITON"

if os.environ.get(PEER_VARIABLE):
    import triton
    import triton.language as tl
    from triton.tools.tensor_descriptor import TensorDescriptor
else:
    import tegula as triton
    import tegula.language as tl
    from tegula import TensorDescriptor

__all__ = ["PEER_VARIABLE", "TensorDescriptor", "tl", "triton"]
