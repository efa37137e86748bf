"""The layers of neural networks. Importing a module registers its operators."""

from tegula.ops.nn import attention, losses, matmul, normalization, softmax  # noqa: F401
