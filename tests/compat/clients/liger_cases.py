import pytest
import torch
import torch.nn.functional as F

from tests.compat.clients.comparing import compare, normal, whole

pytest.importorskip("liger_kernel")

from liger_kernel import ops


@pytest.mark.quick
def test_rms_norm():
    norm = lambda x, gain: ops.LigerRMSNormFunction.apply(x, gain, 1e-6)
    compare(norm, lambda x, gain: F.rms_norm(x, (123,), gain, 1e-6), normal(3, 7, 123), normal(123))


def test_layer_norm():
    norm = lambda x, gain, bias: ops.LigerLayerNormFunction.apply(x, gain, bias, 1e-5)
    compare(norm, lambda x, gain, bias: F.layer_norm(x, (200,), gain, bias), normal(9, 200), normal(200), normal(200))


def test_group_norm():
    norm = lambda x, gain, bias: ops.LigerGroupNormFunction.apply(x, gain, bias, 6, 3, 1e-5)
    compare(norm, lambda x, gain, bias: F.group_norm(x, 3, gain, bias), normal(2, 6, 50), normal(6), normal(6))


@pytest.mark.quick
def test_swiglu():
    compare(ops.LigerSiLUMulFunction.apply, lambda a, b: F.silu(a) * b, normal(2, 5, 431), normal(2, 5, 431))


def test_geglu():
    definition = lambda a, b: F.gelu(a, approximate="tanh") * b
    compare(ops.LigerGELUMulFunction.apply, definition, normal(2, 5, 431), normal(2, 5, 431))


def test_softmax():
    compare(ops.LigerSoftmaxFunction.apply, lambda x: x.softmax(-1), normal(11, 333))


def test_rope():
    angles = normal(1, 13, 12).repeat(1, 1, 2)
    cos, sin = angles.cos(), angles.sin()
    turn = lambda x: x * cos + torch.cat([-x[..., 12:], x[..., :12]], -1) * sin
    rope = lambda q, k: ops.LigerRopeFunction.apply(q, k, cos, sin)
    compare(rope, lambda q, k: (turn(q), turn(k)), normal(2, 6, 13, 24), normal(2, 3, 13, 24))


@pytest.mark.quick
def test_cross_entropy():
    labels = whole(1000, 17).index_fill(0, whole(17, 3), -100)
    loss = lambda x: ops.LigerCrossEntropyFunction.apply(x, labels, None, -100, 0.0, 0.1)[0]
    compare(loss, lambda x: F.cross_entropy(x, labels, label_smoothing=0.1), normal(17, 1000))


def test_fused_linear_cross_entropy():
    labels = whole(300, 24)
    loss = lambda x, weight: ops.LigerFusedLinearCrossEntropyFunction.apply(x, weight, labels)[0]
    compare(loss, lambda x, weight: F.cross_entropy(x @ weight.T, labels), normal(24, 40), normal(300, 40) / 6)


def test_kl_divergence():
    wanted = normal(9, 500).softmax(-1)
    loss = lambda x: ops.LigerKLDivLossFunction.apply(x, wanted)
    compare(loss, lambda x: F.kl_div(x, wanted, reduction="batchmean"), normal(9, 500).log_softmax(-1))
