"""The target for accelerators with software-managed memory: static buffers, and DMA to fill and drain them."""
