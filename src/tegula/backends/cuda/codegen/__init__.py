"""From IR with layouts to PTX text. Importing a module of lowerings enters them in the emitter's table."""

from tegula.backends.cuda.codegen import (  # noqa: F401
    arithmetic,
    async_copies,
    buffers,
    bulk_copies,
    casts,
    control,
    debugging,
    dots,
    folds,
    functions,
    global_memory,
    grid,
    indexing,
    inline_asm,
    mbarriers,
    partitions,
    shapes,
    tensor_maps,
    warpgroup,
)
from tegula.backends.cuda.codegen.module import Generated, generate_ptx

__all__ = ["Generated", "generate_ptx"]
