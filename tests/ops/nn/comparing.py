"""Compares a function on our operators with PyTorch's own in double precision, forward and backward."""

import numpy as np
import torch

from tegula import ops

TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def draw(device, dtype, *shape):
    return torch.from_numpy(np.random.default_rng([0, *shape]).standard_normal(shape)).to(device, dtype)


def pull_for(result):
    """Eighths, which every type holds exactly."""
    return torch.from_numpy(np.asarray(np.random.default_rng(1).integers(-16, 17, result.shape) / 8)).to(result)


def run(function, inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    results = function(*inputs)
    return inputs, results if isinstance(results, tuple) else (results,)


def check(function, *inputs, reference=None):
    """Errors count against each tensor's largest element. Returns the log of what ran."""
    leaves, results = run(reference or function, [x.double() for x in inputs])
    pulls = [pull_for(result) for result in results]
    expected = *results, *torch.autograd.grad(results, leaves, pulls)
    with ops.use() as log:
        leaves, results = run(function, inputs)
        found = *results, *torch.autograd.grad(results, leaves, [pull.to(y.dtype) for pull, y in zip(pulls, results)])
    assert not log.fallbacks, log.fallbacks
    for one, other in zip(found, expected, strict=True):
        slack = TOLERANCES[inputs[0].dtype] * other.abs().max().item()
        torch.testing.assert_close(one.double(), other, rtol=0, atol=slack)
    return log
