"""What it means for a call on our kernels to agree with the same call on PyTorch's."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map

from tegula.ops.registry import OPERATORS

# As (relative, absolute): those of `torch.testing.assert_close`, but far tighter for `float64`.
TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-11, 1e-11),
}
_MOVING = {"copy_", "_to_copy", "fill_.Scalar", "zeros_like", "ones_like", "scalar_tensor"}  # Pointwise, but untagged.


class Run(NamedTuple):
    title: str
    function: Callable
    arguments: tuple


def tensors_in(tree):
    return [each for each in tree_leaves(tree) if torch.is_tensor(each)]


def copies(tree):
    """Tensors keep their strides, and those that shared memory still do."""
    storages, twins = {}, {}

    def twin(x):
        if not torch.is_tensor(x) or x.layout is not torch.strided:
            return x
        if id(x) not in twins:
            storage = storages.setdefault(x.untyped_storage()._cdata, x.untyped_storage().clone())
            fresh = x.new_empty(0).set_(storage, x.storage_offset(), x.shape, x.stride())
            twins[id(x)] = fresh.conj() if x.is_conj() else fresh._neg_view() if x.is_neg() else fresh
        return twins[id(x)]

    return tree_map(twin, tree)


def outcome(function, arguments):
    """The results, and then the arguments, which may have changed; or the error."""
    try:
        return [*tree_leaves(function(*arguments)), *tensors_in(arguments)]
    except Exception as error:
        return error


def _layout(x):
    strides = [step for size, step in zip(x.shape, x.stride()) if size > 1] if x.numel() else []
    return x.dtype, list(x.shape), strides, x.device


def _in_float64(run):
    def widen(x):
        if torch.is_tensor(x):
            return x.double() if x.dtype in TOLERANCES else x
        return torch.float64 if isinstance(x, torch.dtype) and x in TOLERANCES else x

    return outcome(run.function, tree_map(widen, copies(run.arguments)))


def _error(value, exact):
    return (value.detach().double() - exact.detach()).abs().nan_to_num(0, 0, 0)


def _worst_error_nearby(run, position):
    """PyTorch's, over arguments that differ in their last digits. Where terms cancel, one call may be lucky."""
    chance, errors = torch.Generator().manual_seed(0), []

    def shaken(x):
        return x.mul_(1 + torch.finfo(x.dtype).eps * torch.randint(-2, 3, x.shape, generator=chance).to(x.device))

    for _ in range(8):
        nearby = run._replace(arguments=copies(run.arguments))
        for x in tensors_in(nearby.arguments):
            if x.dtype in TOLERANCES and 0 not in x.stride():
                shaken(x)
        results = outcome(run.function, copies(nearby.arguments)), _in_float64(nearby)
        if all(isinstance(each, list) for each in results):
            errors.append(_error(results[0][position], results[1][position]).max().item())
    return max(errors, default=0)


def _is_as_accurate(got, want, run, position, has_sums):
    """Rounding may differ, so we may be twice as far from the `float64` result as PyTorch is. The error of a sum,
    whose terms may cancel, is measured against the largest result and PyTorch's worst error."""
    exact = _in_float64(run)
    if not isinstance(exact, list) or (exact := exact[position]).shape != want.shape:
        return False
    relative, absolute = TOLERANCES[want.dtype]
    rounded, (got, want, exact) = exact.to(want.dtype).double(), (x.detach().double() for x in (got, want, exact))
    size, theirs = exact.abs().nan_to_num(0, 0, 0), _error(want, exact)
    if has_sums:
        size, theirs = size.max(), max(theirs.max(), _worst_error_nearby(run, position))
    allowed = absolute + relative * size + 2 * theirs
    is_same = sum((got == other) | (got.isnan() & other.isnan()) for other in (want, rounded)) > 0
    return bool((is_same | ((got - exact).abs() <= allowed)).all())


def assert_agree(got, want, run, census):
    """`got` and `want` are outcomes of `run`, and `census` tells which operators it reaches."""
    on_gpu = any(x.is_cuda for x in tensors_in((run.arguments, got)))
    is_broken = isinstance(want, Exception) and "INTERNAL ASSERT FAILED" in str(want)
    if on_gpu and is_broken and not isinstance(got, Exception):
        return  # A fault of PyTorch's, not an error that it means to raise.
    if isinstance(want, Exception) or isinstance(got, Exception):
        first_lines = [(type(each), str(each).partition("\n")[0]) for each in (got, want)]
        assert first_lines[0] == first_lines[1], " instead of ".join(
            f"{each!r:.150}" if isinstance(each, Exception) else "a result" for each in (got, want)
        )
        return
    tags = {name: OPERATORS[name].overload.tags for name in census.computing if name in OPERATORS}
    is_random = any(torch.Tag.nondeterministic_seeded in own and "attention" not in name for name, own in tags.items())
    is_attention = any("attention" in name for name in tags)
    has_sums = any(torch.Tag.pointwise not in own and name not in _MOVING for name, own in tags.items())
    assert len(got) == len(want), f"{len(got)} results instead of {len(want)}"
    for position, (one, other) in enumerate(zip(got, want)):
        if not torch.is_tensor(other):
            assert one == other or (one != one and other != other), f"{one} instead of {other}"
            continue
        if on_gpu and is_attention and other.dtype in (torch.int64, torch.uint64) and other.numel() <= 2:
            continue  # Room for the state of a dropout, which may stay unwritten.
        if other.layout is not torch.strided:
            one, other = one.to_dense(), other.to_dense()
        assert _layout(one) == _layout(other), f"result {position} is {_layout(one)}, not {_layout(other)}"
        if is_random:  # Their distributions are tested instead.
            continue
        is_widened = run.title.endswith("of another type") and other.dtype is torch.float64  # From `float32`.
        relative, absolute = TOLERANCES.get(torch.float32 if on_gpu and is_widened else other.dtype, (None, None))
        try:
            torch.testing.assert_close(one, other, rtol=relative, atol=absolute, equal_nan=True)
        except AssertionError as error:
            is_narrow = other.dtype in TOLERANCES and other.dtype is not torch.float64
            assert is_narrow and _is_as_accurate(one, other, run, position, has_sums), f"result {position}: {error}"
