"""Inference on `tegula.ops` beside eager PyTorch: `python -m benchmarks.models cpu|cuda [NAME ...] [--profile]`.

The models come from `transformers`, with random weights: float32 on the CPU and bfloat16 on a GPU. Start from an empty
kernel cache for "first call" to mean compile time.
"""

import argparse
import statistics
import time

import torch
import transformers

from tegula import ops


def tokens(model, *shape):
    return torch.randint(model.config.vocab_size, shape, device=model.device)


def build(kind, config, device):
    with torch.device(device):
        return kind(config).to(torch.float32 if device == "cpu" else torch.bfloat16).eval()


def batch_for(device):
    return (1, 128) if device == "cpu" else (8, 512)


def gpt2(device):
    model = build(transformers.GPT2LMHeadModel, transformers.GPT2Config(), device)
    ids = tokens(model, *batch_for(device))
    return lambda: model(ids, use_cache=False).logits


def bert(device):
    model = build(transformers.BertModel, transformers.BertConfig(), device)
    ids = tokens(model, *batch_for(device))
    return lambda: model(ids).last_hidden_state


def small_llama(device):
    """On a GPU, the shape of TinyLlama 1.1B; on the CPU, half its width and six layers."""
    width, layers = (1024, 6) if device == "cpu" else (2048, 22)
    config = transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=width * 11 // 4,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        num_key_value_heads=4,
    )
    return build(transformers.LlamaForCausalLM, config, device)


def llama(device):
    model = small_llama(device)
    ids = tokens(model, *batch_for(device))
    return lambda: model(ids, use_cache=False).logits


def llama_one_token(device):
    model = small_llama(device)
    cache, token = model(tokens(model, 1, 128)).past_key_values, tokens(model, 1, 1)

    def step():
        logits = model(token, past_key_values=cache).logits
        cache.crop(-1)
        return logits

    return step


MODELS = {each.__name__: each for each in (gpt2, bert, llama, llama_one_token)}


def seconds(call, device):
    finish = torch.cuda.synchronize if device == "cuda" else lambda: None
    finish()
    started = time.perf_counter()
    call()
    finish()
    return time.perf_counter() - started


def show_profile(call, device):
    with torch.profiler.profile() as profile:
        seconds(call, device)
    order = "self_device_time_total" if device == "cuda" else "self_cpu_time_total"
    for event in sorted(profile.key_averages(), key=lambda event: -getattr(event, order))[:9]:
        print(f"    {event.key[:60]:60} {event.count:5} calls {getattr(event, order) / 1e3:8.2f} ms")


def measure(name, device, rounds, profile):
    """Give our speed as a multiple of PyTorch's. The two take turns, so that noise falls on both."""
    call = MODELS[name](device)
    expected, ours, theirs = call().float(), [], []
    with ops.use() as log:
        first = seconds(call, device)
        found = call()
    error = ((found.float() - expected).norm() / expected.norm()).item()
    for _ in range(rounds):
        theirs += [seconds(call, device) for _ in range(3)]
        with ops.use():
            ours += [seconds(call, device) for _ in range(3)]
    ratio = min(theirs) / min(ours)
    times = f"{1e3 * min(ours):8.2f} ms, PyTorch {1e3 * min(theirs):8.2f} ms: {ratio:.2f}x"
    print(f"{name:16}{times}  first call {first:.1f} s  error {error:.0e}  fallbacks {dict(log.fallbacks)}", flush=True)
    if profile:
        show_profile(call, device)
        print("    on tegula:")
        with ops.use():
            show_profile(call, device)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("names", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--profile", action="store_true", help="list the operators that take most time")
    options = parser.parse_args()
    torch.manual_seed(0)
    with torch.no_grad():
        ratios = [measure(name, options.device, options.rounds, options.profile) for name in options.names]
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
