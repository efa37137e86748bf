"""The registered keys that no OpInfo sample reaches."""

import pytest
import torch
import torch.nn.functional as F

from tegula import ops
from tegula.ops.library import factories

aten = torch.ops.aten
FLOATS = torch.randn(2, 3, 9, 8, generator=torch.Generator().manual_seed(0)) * 3
WHOLE = FLOATS.round().to(torch.int16)
CHANNELS = FLOATS[0, :, 0, 0].abs()


def weight_norm_backward(x, gain):
    norms = x.flatten(1).norm(dim=1).view_as(gain)
    return aten._weight_norm_interface_backward(x.sin(), x, gain, norms, 0)


CASES = {
    **{f"bitwise_{kind}.Scalar": (WHOLE, 5) for kind in ("and", "or", "xor")},
    **{f"bitwise_{kind}.Scalar_Tensor": (5, WHOLE) for kind in ("and", "or", "xor")},
    **{f"bitwise_{side}_shift.Tensor_Scalar": (WHOLE, 2) for side in ("left", "right")},
    **{f"bitwise_{side}_shift.Scalar_Tensor": (-77, WHOLE.abs()) for side in ("left", "right")},
    **{f"{name}.Scalar": (WHOLE, 3) for name in ("__lshift__", "__rshift__", "__ilshift__", "__irshift__")},
    **{f"{name}.Tensor": (WHOLE, WHOLE.abs()) for name in ("__lshift__", "__rshift__", "__ilshift__", "__irshift__")},
    "_index_put_impl": (FLOATS, [torch.tensor([1, 1, 0])], FLOATS[0], True),
    "_is_all_true": (WHOLE != 0,),
    "_is_any_true": (WHOLE == 0,),
    "_native_batch_norm_legit_no_training": (FLOATS, CHANNELS, None, -CHANNELS, CHANNELS, 0.1, 1e-5),
    "_upsample_bicubic2d_aa": (FLOATS, [4, 13], False),
    "_upsample_bicubic2d_aa_backward": (FLOATS, [9, 8], [2, 3, 20, 5], False),
    "_weight_norm_interface": (FLOATS, FLOATS[:, :1, :1, :1].clone(), 0),
    "clamp_max_": (FLOATS, 0.5),
    "fill.Tensor": (WHOLE, torch.tensor(2.7)),
    "floor_divide.Scalar": (WHOLE, -3),
    "fmod.Scalar": (FLOATS, -0.7),
    "isin.Scalar_Tensor": (2, WHOLE),
    "isin.Tensor_Scalar": (WHOLE, 2),
    "lift_fresh_copy": (FLOATS,),
    "pow.Scalar": (1.5, FLOATS),
    "remainder.Scalar_Tensor": (7, FLOATS),
    "rrelu_with_noise_backward": (FLOATS, FLOATS.cos(), FLOATS.sin(), 0.1, 0.3, True, False),
    "unfold_backward": (FLOATS, [2, 3, 24], 2, 8, 2),
}


def assert_runs(key, compute, expected, **tolerances):
    with ops.use() as log:
        found = compute()
    assert log.handled[key] and not log.fallbacks
    torch.testing.assert_close(found, expected, **tolerances)


@pytest.mark.parametrize("key", CASES)
def test_against_pytorchs_kernel(key):
    name, _, overload = key.partition(".")
    function = getattr(getattr(aten, name), overload or "default")
    first, second = ([each.clone() if torch.is_tensor(each) else each for each in CASES[key]] for _ in range(2))
    assert_runs(key, lambda: function(*first), function(*second))


def test_the_gradient_of_a_weight_norm():
    gain = FLOATS[:, :1, :1, :1].clone()
    compute = lambda: weight_norm_backward(FLOATS, gain)
    assert_runs("_weight_norm_interface_backward", compute, compute())


@pytest.mark.parametrize(("start", "end", "places"), [(4.3, -3, [14, 21, 35]), (0, 7, [28])])
def test_whole_numbers_are_spaced_in_float32_on_cuda(monkeypatch, start, end, places):
    """At `places`, PyTorch's own kernels differ by one."""
    on_cpu = torch.linspace(start, end, 50, dtype=torch.int64)
    monkeypatch.setattr(factories, "is_cuda", lambda: True)
    found = ops.planned(factories.logspace)(start, end, 50, None, torch.int64)
    assert (found - on_cpu).abs().tolist() == [place in places for place in range(50)]


# PyTorch has the rest only on CUDA, so they are compared with their definitions.


def with_gradients(function, *inputs):
    leaves = [x.clone().requires_grad_() for x in inputs]
    out = function(*leaves)
    return out, torch.autograd.grad(out, leaves, inputs[0].cos())


ATTENTIONS = {
    "_scaled_dot_product_flash_attention": (0.0, True),
    "_scaled_dot_product_efficient_attention": (None, True, 0.0, True),
    "_scaled_dot_product_cudnn_attention": (None, True, 0.0, True),
}


@pytest.mark.parametrize("key", ATTENTIONS)
def test_attention(key):
    inputs = FLOATS / 3, FLOATS.sin(), FLOATS.cos()
    expected = with_gradients(lambda *x: F.scaled_dot_product_attention(*x, is_causal=True), *inputs)
    attend = lambda *x: getattr(aten, key)(*x, *ATTENTIONS[key])[0]
    assert_runs(f"{key}_backward", lambda: with_gradients(attend, *inputs), expected)


@pytest.mark.parametrize("is_causal", [False, True])
def test_the_gradient_of_an_attention_bias(is_causal):
    q, k, v, bias = (torch.randn(2, 2, 70, last, generator=torch.manual_seed(last)) for last in (16, 16, 16, 70))
    future = torch.full((70, 70), -torch.inf if is_causal else 0).triu(1)
    expected = with_gradients(lambda q, k, v, bias: (q @ k.mT / 4 + bias + future).softmax(-1) @ v, q, k, v, bias)
    attend = lambda *x: aten._scaled_dot_product_efficient_attention(*x, True, 0.0, is_causal)[0]
    assert_runs(
        "_scaled_dot_product_efficient_attention_backward", lambda: with_gradients(attend, q, k, v, bias), expected
    )


def test_the_padding_of_a_log_sum_exp_is_infinite():
    with ops.use():
        lse = aten._scaled_dot_product_efficient_attention(FLOATS, FLOATS, FLOATS, None, True)[1]
    assert lse.isposinf().all(0).all(0).tolist() == [place >= FLOATS.shape[2] for place in range(32)]


def test_attention_by_position():
    expected = F.scaled_dot_product_attention(*[FLOATS.sin().transpose(1, 2)] * 3).transpose(1, 2)
    compute = lambda: aten._flash_attention_forward(*[FLOATS.sin()] * 3, None, None, 3, 3, 0.0, False, False)[0]
    assert_runs("_flash_attention_forward", compute, expected)


def test_cudnns_batch_norm():
    inputs = FLOATS, CHANNELS, -CHANNELS
    expected = with_gradients(lambda x, *rest: F.batch_norm(x, None, None, *rest, training=True), *inputs)
    normalize = lambda *x: aten.cudnn_batch_norm(*x, None, None, True, 0.1, 1e-5)[0]
    assert_runs("cudnn_batch_norm_backward", lambda: with_gradients(normalize, *inputs), expected)


def test_a_depthwise_convolution():
    weight = FLOATS[0, :, None, :3, :2].sin()
    compute = lambda: aten._conv_depthwise2d(FLOATS, weight, [3, 2], CHANNELS, [2, 1], [1, 0], [1, 2])
    assert_runs("_conv_depthwise2d", compute, F.conv2d(FLOATS, weight, CHANNELS, (2, 1), (1, 0), (1, 2), 3))


def test_a_grouped_product():
    rows, weights, ends = FLOATS.view(-1, 8).sin(), FLOATS[0, :, :8].cos(), torch.tensor([20, 20, 54]).int()
    expected = torch.cat([rows[:20] @ weights[0], rows[20:] @ weights[2]])
    assert_runs("_grouped_mm", lambda: aten._grouped_mm(rows, weights, ends), expected)
