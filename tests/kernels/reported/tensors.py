"""PyTorch tensors on the device of the target under test."""

import numpy as np
import torch

from tests import targets

INF, NAN = float("inf"), float("nan")
device = "cpu"


def dev(t):
    return t.clone().to(device)


def filled(shape, value=-77, dtype=torch.float32):
    return torch.full(shape if isinstance(shape, tuple) else (shape,), value, dtype=dtype, device=device)


def ints(shape, lo, hi, dtype=torch.int32, seed=0):
    """Repeatable whole numbers in [lo, hi); as floats their sums are exact in any order."""
    return torch.from_numpy(np.random.RandomState(seed).randint(lo, hi, shape, dtype=np.int64)).to(dtype)


def normal(shape, seed=0):
    return torch.from_numpy(np.random.RandomState(seed).standard_normal(shape)).float()


def check(got, want, tol=0.0):
    """Equal values (NaN equals NaN); exact unless a tolerance is given."""
    got, want = got.cpu(), torch.as_tensor(want)
    wide = torch.float64 if got.is_floating_point() or want.is_floating_point() else torch.int64
    torch.testing.assert_close(got.to(wide), want.to(wide), rtol=tol, atol=tol, equal_nan=True)


def guarded(t, side):
    return torch.from_numpy(targets.guarded(t.numpy(), side)).to(device)
