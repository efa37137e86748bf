"""The functions that a scratchpad kernel calls. Every argument is a pointer or a 64-bit integer."""

DMA_START = "tegula_dma_start"  # (space, tag, to, from, row_bytes, rows, to_stride, from_stride)
DMA_WAIT = "tegula_dma_wait"  # (space, tag)

# These tell the host's model what the core does between transfers. Code for a real machine is without them.
MODEL_BEGIN = "tegula_model_begin"  # (scratchpad)
MODEL_END = "tegula_model_end"  # ()
MODEL_WORK = "tegula_model_work"  # (cycles, bytes that the core itself moves to or from global memory)
MODEL_TOUCH = "tegula_model_touch"  # (buffer, bytes, whether it is written)
MODEL_CALLS = (MODEL_BEGIN, MODEL_END, MODEL_WORK, MODEL_TOUCH)
