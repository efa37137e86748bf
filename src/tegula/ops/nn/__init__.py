"""The layers of neural networks. Importing a module registers its operators."""

from tegula.ops.nn import attention, convolution, losses, matmul, normalization, pooling, resampling, softmax  # noqa: F401
