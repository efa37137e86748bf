"""The fused operators against their formulas in PyTorch."""

import pytest
import torch
import torch.nn.functional as F

from tegula import ops
from tegula.errors import LaunchError
from tests.ops.nn.comparing import check, draw

both_widths = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])


@both_widths
def test_add_rms_norm(device, dtype):
    def reference(x, residual, weight):
        return F.rms_norm(x + residual, (200,), weight, 1e-6), x + residual

    check(ops.add_rms_norm, *draw(device, dtype, 2, 3, 7, 200), draw(device, dtype, 200), reference=reference)


@both_widths
def test_silu_and_mul(device, dtype):
    halves = draw(device, dtype, 9, 300).chunk(2, -1)
    check(ops.silu_and_mul, *halves, reference=lambda gate, up: F.silu(gate) * up)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embedding(device, interleaved):
    angles = draw(device, torch.float32, 11, 1, 12)
    cos, sin = angles.cos(), angles.sin()

    def reference(x):
        pairs = x.unflatten(-1, (12, 2)).unbind(-1) if interleaved else x.chunk(2, -1)
        turned = torch.complex(*pairs) * torch.complex(cos, sin)
        return torch.stack([turned.real, turned.imag], -1 if interleaved else -2).flatten(-2)

    x = draw(device, torch.float32, 2, 11, 3, 24)
    check(lambda x: ops.rotary_embedding(x, cos, sin, interleaved), x, reference=reference)


@both_widths
def test_cross_entropy(device, dtype):
    logits, target = draw(device, dtype, 2, 3, 3000) * 5, torch.tensor([[0, 2999, -100], [7, 7, 1500]], device=device)
    logits[0, 1, :2000] = -torch.inf
    check(
        lambda x: ops.fused_cross_entropy(x, target),
        logits,
        reference=lambda x: F.cross_entropy(x.mT, target, reduction="none"),
    )


def test_bad_arguments_are_explained():
    x = torch.ones(2, 6)
    with pytest.raises(ValueError, match="two tensors alike"):
        ops.silu_and_mul(x, x[:1])
    with pytest.raises(ValueError, match="a weight for each of 6 features"):
        ops.add_rms_norm(x, x, torch.ones(5))
    with pytest.raises(ValueError, match="angles without gradients"):
        ops.rotary_embedding(x, x[:, :3].requires_grad_(), x[:, :3])
    with pytest.raises(LaunchError, match="a target is out of bounds"):
        ops.fused_cross_entropy(x, torch.tensor([0, 6]))
