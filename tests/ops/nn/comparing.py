"""Compares a function on our operators with PyTorch's own in double precision, forward and backward."""

import numpy as np
import torch

from tegula import ops

TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def draw(device, dtype, *shape):
    return torch.from_numpy(np.random.default_rng([0, *shape]).standard_normal(shape)).to(device, dtype)


def results_and_gradients(function, inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    results = function(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    eighths = [np.random.default_rng(1).integers(-16, 17, y.shape) / 8 for y in results]
    pulls = [torch.tensor(each, dtype=y.dtype).to(y.device) for each, y in zip(eighths, results)]
    return *results, *torch.autograd.grad(results, inputs, pulls)


def check(function, *inputs, reference=None):
    """Errors count against each tensor's largest element. Returns the log of what ran."""
    expected = results_and_gradients(reference or function, [x.double() for x in inputs])
    with ops.use() as log:
        found = results_and_gradients(function, inputs)
    assert not log.fallbacks
    for one, other in zip(found, expected, strict=True):
        slack = TOLERANCES[inputs[0].dtype] * other.abs().max().item()
        torch.testing.assert_close(one.double(), other, rtol=0, atol=slack)
    return log
