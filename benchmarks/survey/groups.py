"""The survey's cases. Each group yields names with calls, and imports its library only once `triton` is settled."""

from functools import partial

import torch
import torch.nn.functional as F

from benchmarks import workloads

draw = partial(workloads.draw, "cuda")
ROWS = 8192


def trained(function, *inputs):
    """Forward and backward, on copies because some kernels work in place."""

    def call():
        outputs = function(*(x.clone().requires_grad_().clone() for x in inputs))
        outputs = outputs if isinstance(outputs, tuple) else [outputs]
        outputs = [y for y in outputs if torch.is_tensor(y) and y.requires_grad]
        torch.autograd.backward(outputs, [torch.ones_like(y) for y in outputs])

    return call


def liger():
    from liger_kernel import ops

    x, gain, wide, angles = draw(ROWS, 4096), draw(4096), draw(ROWS, 11008), draw(1, 2048, 128)
    labels, shares = torch.randint(32000, (4096,), device="cuda"), draw(1024, 32000).float().softmax(-1)
    yield "rms_norm", trained(lambda *x: ops.LigerRMSNormFunction.apply(*x, 1e-6), x, gain)
    yield "short_rms_norm", trained(lambda *x: ops.LigerRMSNormFunction.apply(*x, 1e-6), x.view(-1, 128), draw(128))
    yield "add_rms_norm", trained(lambda *x: ops.LigerFusedAddRMSNormFunction.apply(*x, 1e-6), x, x, gain)
    yield "layer_norm", trained(lambda *x: ops.LigerLayerNormFunction.apply(*x, 1e-5), x, gain, gain)
    images = x.view(-1, 128, 4096), draw(128), draw(128)
    yield "group_norm", trained(lambda *x: ops.LigerGroupNormFunction.apply(*x, 128, 32, 1e-5), *images)
    yield "dyt", trained(ops.LigerDyTFunction.apply, x, draw(1), gain, gain)
    yield "swiglu", trained(ops.LigerSiLUMulFunction.apply, wide, wide)
    yield "geglu", trained(ops.LigerGELUMulFunction.apply, wide, wide)
    yield "softmax", trained(ops.LigerSoftmaxFunction.apply, x)
    heads = draw(4, 32, 2048, 128), draw(4, 8, 2048, 128)
    yield "rope", trained(lambda *x: ops.LigerRopeFunction.apply(*x, angles, angles), *heads)
    yield "cross_entropy", trained(lambda x: ops.LigerCrossEntropyFunction.apply(x, labels, None), draw(4096, 32000))
    yield "kl_div", trained(lambda x: ops.LigerKLDivLossFunction.apply(x, shares), shares.log())
    yield "jsd", trained(lambda x: ops.LigerJSDFunction.apply(x, shares.log()), shares.log() * 1.1)


def fla():
    from fla.modules.causal_conv1d import causal_conv1d
    from fla.modules.norm.fused_norm_gate import rms_norm_gated
    from fla.ops import attn, delta_rule, gla, simple_gla

    shape = 4, 2048, 16, 128
    q, k, v, beta = F.normalize(draw(shape), dim=-1), F.normalize(draw(shape), dim=-1), draw(shape), draw(shape[:3])
    yield "gla", trained(gla.chunk_gla, q, k, v, F.logsigmoid(v + 3))
    yield "simple_gla", trained(simple_gla.chunk_simple_gla, q, k, v)
    yield "delta_rule", trained(delta_rule.chunk_delta_rule, q, k, v, beta.sigmoid())
    yield "recurrent_delta_rule", trained(delta_rule.fused_recurrent_delta_rule, q, k, v, beta.sigmoid())
    yield "attention", trained(attn.parallel_attn, q, k, v)
    yield "gated_norm", trained(lambda *x: rms_norm_gated(*x, None), v, v, draw(128))
    yield "convolution", trained(partial(causal_conv1d, activation="silu"), v.flatten(2), draw(2048, 4))


def flag_gems():
    import flag_gems as gems

    x, y, square = draw(ROWS, 4096), draw(ROWS, 4096), draw(4096, 4096)
    single, heads = x.float(), draw(4, 16, 2048, 64)
    cases = {
        **dict.fromkeys(["gelu", "tanh", "sin", "erf", "sum", "triu"], (x,)),
        **dict.fromkeys(["argmax", "softmax", "log_softmax"], (x, 1)),
        **dict.fromkeys(["log", "randn_like"], (single,)),
        **dict.fromkeys(["add", "mv"], (x, y[0])),
        "pow_tensor_tensor": (x, y),
        "sum_dim": (x, [0]),
        "var_mean": (x, [1]),
        "max_dim": (x, 0),
        "cumsum": (single, 1),
        "layer_norm": (x, [4096], y[0], y[1]),
        "bmm": (x.view(16, 512, 4096), y.view(16, 4096, 512)),
        "addmm": (y[0], x, square),
        "sort": (single[:512],),
        "embedding": (square, torch.randint(4096, (2 * ROWS,), device="cuda")),
        "dropout": (x, 0.1),
        "scaled_dot_product_attention": (heads, heads, heads, None, 0.0, True),
        "conv2d": (draw(32, 64, 56, 56), draw(64, 64, 3, 3), None, 1, 1),
    }
    return ((name, partial(getattr(gems, name), *arguments)) for name, arguments in cases.items())


def compiled_step(model, *inputs, **options):
    model = torch.compile(model.to("cuda", torch.bfloat16))
    return lambda: model(*inputs, **options)[0].float().square().mean().backward()


def gpt2():
    import transformers

    model, ids = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1)), torch.randint(50257, (8, 1024))
    yield "step", compiled_step(model, ids.cuda(), labels=ids.cuda(), use_cache=False)


def resnet():
    import transformers

    config = transformers.ResNetConfig(hidden_sizes=[64, 128], depths=[1, 1], layer_type="basic")
    yield "step", compiled_step(transformers.ResNetModel(config), draw(64, 3, 224, 224))


def flex():
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    mask = create_block_mask(lambda batch, head, query, key: query >= key, None, None, 2048, 2048)
    attend = partial(torch.compile(flex_attention, dynamic=False), block_mask=mask)
    for depth in 64, 128:
        yield f"depth_{depth}", trained(attend, *draw(3, 2, 16, 2048, depth))


# M, N and K; the tile's; warps and stages.
PRODUCTS = [
    (512, 512, 512, 64, 64, 32, 4, 4),
    (1000, 1000, 1000, 64, 128, 64, 4, 3),
    (1024, 1024, 1024, 64, 128, 32, 4, 4),
    (1024, 1024, 4096, 128, 128, 32, 4, 4),
    (2048, 2048, 2048, 64, 32, 32, 2, 5),
    (2048, 2048, 2048, 128, 128, 32, 4, 4),
    (2304, 2304, 2304, 128, 256, 64, 8, 3),
    (3001, 2003, 1001, 128, 128, 32, 4, 4),
    (4096, 4096, 4096, 64, 64, 64, 4, 3),
    (4096, 4096, 4096, 64, 256, 32, 4, 4),
    (4096, 4096, 4096, 128, 128, 32, 8, 4),
    (4096, 4096, 4096, 128, 128, 64, 4, 3),
    (8192, 768, 3072, 128, 128, 64, 8, 4),
    (8192, 8192, 128, 128, 128, 64, 4, 3),
    (64, 8192, 8192, 64, 64, 128, 4, 4),
]


def matmuls():
    for m, n, k, *tiling in PRODUCTS:
        options = dict(zip(["BM", "BN", "BK", "num_warps", "num_stages"], tiling))
        launch = workloads.launch_matmul(draw(m, k), draw(k, n), draw(m, n), options)
        yield f"{m}x{n}x{k}/{'.'.join(map(str, tiling))}", launch.run


GROUPS = {group.__name__: group for group in (liger, fla, flag_gems, gpt2, resnet, flex, matmuls)}
