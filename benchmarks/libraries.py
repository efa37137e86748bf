"""Times kernels from Liger and FLA, forward and backward: beside eager PyTorch, and on a GPU beside stock Triton.

python -m benchmarks.libraries cpu|cuda [NAME...]
"""

import argparse
import json
import statistics
import subprocess
import sys
import time

import torch
import torch.nn.functional as F

import tegula
from benchmarks.measuring import keep_freed_memory, wall_seconds


def rms_norm(draw, rows):
    from liger_kernel.ops import LigerRMSNormFunction

    def eager(x, gain):  # As Llama's module in Transformers computes it.
        wide = x.float()
        return gain * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)

    return lambda x, gain: LigerRMSNormFunction.apply(x, gain, 1e-6), eager, [draw(rows, 4096), draw(4096)]


def swiglu(draw, rows):
    from liger_kernel.ops import LigerSiLUMulFunction

    return LigerSiLUMulFunction.apply, lambda a, b: F.silu(a) * b, [draw(rows // 2, 11008), draw(rows // 2, 11008)]


def cross_entropy(draw, rows):
    from liger_kernel.ops import LigerCrossEntropyFunction

    logits = draw(rows // 4, 32000)
    labels = torch.randint(32000, (len(logits),), device=logits.device)
    return lambda x: LigerCrossEntropyFunction.apply(x, labels, None)[0], lambda x: F.cross_entropy(x, labels), [logits]


def layer_norm(draw, rows):
    from liger_kernel.ops import LigerLayerNormFunction

    ours = lambda x, gain, bias: LigerLayerNormFunction.apply(x, gain, bias, 1e-5)
    return ours, lambda x, gain, bias: F.layer_norm(x, (4096,), gain, bias), [draw(rows, 4096), draw(4096), draw(4096)]


def geglu(draw, rows):
    from liger_kernel.ops import LigerGELUMulFunction

    eager = lambda a, b: F.gelu(a, approximate="tanh") * b
    return LigerGELUMulFunction.apply, eager, [draw(rows // 2, 11008), draw(rows // 2, 11008)]


def linear_attention(draw, rows):
    from fla.ops.simple_gla import fused_recurrent_simple_gla

    def eager(*inputs):
        q, k, v = (x.transpose(1, 2) for x in inputs)
        return ((q @ k.mT / 8).tril() @ v).transpose(1, 2)

    return lambda q, k, v: fused_recurrent_simple_gla(q, k, v)[0], eager, [draw(rows // 512, 512, 8, 64) for _ in "qkv"]


WORKLOADS = {each.__name__: each for each in (rms_norm, swiglu, cross_entropy, layer_norm, geglu, linear_attention)}


def gpu_seconds(call):
    """The GPU is kept waiting while the host queues the call, so that autograd's time is not counted."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(4_000_000)
    start.record()
    call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def step(function, inputs, gradient, timer):
    """One forward and backward pass, on copies because Liger works in place. Gives its seconds and its results."""
    leaves, gradient, results = [x.clone().requires_grad_() for x in inputs], gradient.clone(), []

    def call():
        out = function(*leaves)
        results.extend([out, *torch.autograd.grad(out, leaves, gradient)])

    return timer(call), results


def measure(name, device):
    dtype, rows, timer = (
        (torch.float32, 1024, wall_seconds) if device == "cpu" else (torch.bfloat16, 16384, gpu_seconds)
    )
    torch.manual_seed(0)
    library, eager, inputs = WORKLOADS[name](lambda *shape: torch.randn(shape, device=device, dtype=dtype), rows)
    gradient = torch.randn_like(eager(*inputs)) if name != "cross_entropy" else inputs[0].new_ones(())
    got, want = (step(function, inputs, gradient, timer)[1] for function in (library, eager))
    error = max(((a.double() - b.double()).norm() / b.double().norm()).item() for a, b in zip(got, want))
    samples = {library: [], eager: []}
    for _ in range(3):  # In runs, so that one side's idle threads do not slow the other.
        for function, times in samples.items():
            time.sleep(0.02)
            times += [step(function, inputs, gradient, timer)[0] for _ in range(4)][1:]
    seconds = [statistics.median(times) for times in samples.values()]
    return {"right": error < (1e-4 if device == "cpu" else 2e-2), "library_s": seconds[0], "eager_s": seconds[1]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--stock", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names, device = arguments.names or list(WORKLOADS), arguments.device
    keep_freed_memory()
    if arguments.stock:
        print(json.dumps({name: measure(name, device) for name in names}))
        return
    stock = {}
    if device == "cuda":
        command = [sys.executable, "-m", __spec__.name, device, *names, "--stock"]
        stock = json.loads(subprocess.check_output(command, env=tegula.environment_without_shim()).splitlines()[-1])
    tegula.replace_triton()
    ratios, all_right = [], True
    for name in names:
        row = measure(name, device)
        line = f"{name:18} {'ok' if row['right'] else 'WRONG':5} {row['library_s'] * 1e3:8.3f} ms"
        line += f"  {row['eager_s'] / row['library_s']:5.2f}x eager PyTorch"
        if stock:
            ratios.append(stock[name]["library_s"] / row["library_s"])
            line += f"  {ratios[-1]:5.2f}x stock Triton"
        print(line, flush=True)
        all_right &= row["right"]
    if ratios:
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x stock Triton")
    sys.exit(0 if all_right else 1)


if __name__ == "__main__":
    main()
