"""`gpu.copy`: between a buffer and pointers or a descriptor."""

from __future__ import annotations

from typing import Any

from tegula import ir
from tegula.language import memory
from tegula.language.checks import describe
from tegula.language.descriptors import tensor_descriptor
from tegula.language.gluon.nvidia.hopper import mbarrier
from tegula.language.tensors import tensor
from tegula.language.tle.arguments import extents
from tegula.language.tle.buffers import ROW_MAJOR, buffered_tensor, smem
from tegula.language.tle.gpu.barriers import checked_barrier, initialised_mbarriers
from tegula.language.tracing import builtin, current
from tegula.layouts import NVMMASharedLayout

_LONGEST_BOX = 256  # Elements along one axis of a bulk copy.


def sides_of(src: Any, dst: Any) -> tuple[buffered_tensor, Any, bool]:
    """The buffer, the other side, and whether data goes into the buffer."""
    inbound = isinstance(dst, buffered_tensor)
    if inbound == isinstance(src, buffered_tensor):
        raise ValueError(
            f"exactly one side of a copy must be a buffer, but they are {describe(src)} and {describe(dst)}"
        )
    return (dst, src, True) if inbound else (src, dst, False)


def check_pointers(buffer: buffered_tensor, pointers: Any) -> None:
    if not isinstance(pointers, tensor):
        raise ValueError(f"a buffer is copied from or to pointers or a descriptor, not {describe(pointers)}")
    if not pointers.dtype.is_ptr():
        raise ValueError(f"the tensor in a copy must hold pointers, not {pointers.dtype}")
    _check_dtype(buffer, pointers.dtype.element_ty)  # type: ignore[attr-defined]


def _check_dtype(buffer: buffered_tensor, other: Any) -> None:
    if other != buffer.dtype:
        raise ValueError(f"a copy cannot change the dtype: the buffer holds {buffer.dtype}, and the other side {other}")


def _check_shape(shape: tuple[int, ...], found: Any, whose: str) -> None:
    if tuple(found) != shape:
        raise ValueError(f"the copy's shape {list(shape)} must be {whose}, {list(found)}")


@builtin
def copy(src: Any, dst: Any, shape: Any, offsets: Any = None, barrier: Any = None, mask: Any = None) -> None:
    """Copy a whole buffer from or to a tile of pointers, or the block of a descriptor at `offsets`.

    The data is usable on the next line, unless a `barrier` is given: the copy from a descriptor then completes that.
    """
    buffer, other, inbound = sides_of(src, dst)
    if buffer.storage != smem:
        raise ValueError(f"a copy's buffer must be in smem, not in {buffer.storage.name}")
    _check_shape(shape := extents(shape, "a copy's shape"), buffer.shape, "the buffer's")
    if barrier is not None and not (inbound and isinstance(other, tensor_descriptor)):
        raise ValueError("only a copy from a descriptor into a buffer takes a barrier")
    if isinstance(other, tensor_descriptor):
        _check_descriptor(buffer, other, offsets, mask)
        _copy_in(other, offsets, buffer, barrier) if inbound else _copy_out(buffer, other, offsets)
        return
    check_pointers(buffer, other)
    _check_shape(shape, other.shape, "the pointers'")
    buffer.store(memory.load(other, mask)) if inbound else memory.store(other, buffer.load(), mask)


def _check_descriptor(buffer: buffered_tensor, descriptor: tensor_descriptor, offsets: Any, mask: Any) -> None:
    _check_shape(tuple(buffer.shape), descriptor.block_shape, "the descriptor's block shape")
    _check_dtype(buffer, descriptor.dtype)
    if mask is not None:
        raise ValueError("a copy through a descriptor takes no mask: it is clipped at the array's edges")
    if offsets is None:
        raise ValueError("a copy through a descriptor needs offsets")
    if not isinstance(offsets, tuple | list):
        raise ValueError(f"the offsets must be a tuple or a list, not {describe(offsets)}")
    if len(offsets) != len(buffer.shape):
        raise ValueError(f"the copy needs {len(buffer.shape)} offsets, one for each axis, not {len(offsets)}")


def _suits_copy_engine(buffer: buffered_tensor) -> bool:
    target, layout = current().target, buffer.whole.layout
    if target is None or target.backend != "cuda" or int(target.arch) < 90 or not buffer.is_whole:
        return False
    is_aligned = buffer.whole.numel * buffer.dtype.itemsize % 128 == 0  # So is each slot of a ring, then.
    is_known = isinstance(layout, NVMMASharedLayout) and not layout.transposed and len(buffer.shape) == 2
    return is_aligned and (is_known or (layout == ROW_MAJOR and max(buffer.shape) <= _LONGEST_BOX))


def _copy_in(descriptor: tensor_descriptor, offsets: Any, buffer: buffered_tensor, barrier: Any) -> None:
    builder, nbytes = current().builder, descriptor.block_type.nbytes
    if barrier is not None:
        if checked_barrier(barrier).slot is None or barrier.type.expect_bytes != nbytes:
            raise ValueError(f"a copy's barrier must be one slot of an array with expect_bytes={nbytes}")
        landed = barrier.phased()
    if not _suits_copy_engine(buffer):
        buffer.store(descriptor.load(offsets))
        if barrier is not None:
            mbarrier.arrive(landed)
        return
    if barrier is None:
        landed = initialised_mbarriers(1, 1).index(0)
    mbarrier.expect(landed, nbytes)
    builder.append(ir.BulkLoad(*descriptor.locate(offsets), buffer.whole.handle, landed.handle))
    if barrier is None:
        mbarrier.wait(landed, 0, deps=[buffer.whole])
        mbarrier.invalidate(landed)


def _copy_out(buffer: buffered_tensor, descriptor: tensor_descriptor, offsets: Any) -> None:
    if _suits_copy_engine(buffer):
        builder = current().builder
        builder.append(ir.BulkStore(*descriptor.locate(offsets), buffer.whole.handle))
        builder.append(ir.BulkStoreWait(0, written=True))
    else:
        descriptor.store(offsets, buffer.load())
