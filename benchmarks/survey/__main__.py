"""Times each kernel that libraries and torch.compile launch on a GPU, beside stock Triton.

Both compilers get the same configuration of a tuned kernel. All groups compile at once, and then take turns at the GPU.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import torch

import tegula
from benchmarks.compiler import PEER_VARIABLE
from benchmarks.survey.groups import GROUPS

ROUNDS = 5
SHORTEST = 4e-6  # Seconds. Kernels that take less measure only their launch.
LEVEL = 0.97
_NOT_OURS = re.compile(r"\W|^(nvjet|sm\d+|cudnn|_Z)")


def fix_configurations():
    import triton

    def plainness(config):
        sides = [value for value in config.kwargs.values() if type(value) is int and value <= 64]
        return abs(config.num_warps - 4), abs(config.num_stages - 3), -sum(sides), str(config.kwargs)

    def prune(tuner, arguments, pruned=triton.runtime.Autotuner.prune_configs):
        tuner.configs = [min(pruned(tuner, arguments), key=plainness)]
        return tuner.configs

    triton.runtime.Autotuner.prune_configs = prune


def kernel_seconds(call):
    """Each kernel's least time in one call, which starts with a cold L2."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(ROUNDS):
            torch.zeros(1 << 27, dtype=torch.int8, device="cuda")
            call()
        torch.cuda.synchronize()
    launches = defaultdict(list)
    for event in sorted(profile.events(), key=lambda event: event.time_range.start):
        if event.device_type.name == "CUDA" and not _NOT_OURS.search(event.name):
            launches[event.name].append(event.device_time / 1e6)
    counts = {name: len(times) // ROUNDS for name, times in launches.items()}
    return {name: sum(min(launches[name][at::count]) for at in range(count)) for name, count in counts.items()}


def serve(group):
    """Compile, say so, and measure once the parent answers. Libraries print too, so both messages have a mark."""
    if not os.environ.get(PEER_VARIABLE):
        tegula.replace_triton()
    fix_configurations()
    calls = dict(GROUPS[group]())
    for call in calls.values():
        kernel_seconds(call)
    torch.cuda.empty_cache()
    print("\n@ null", flush=True)
    sys.stdin.readline()
    figures = {f"{case} {name}": time for case, call in calls.items() for name, time in kernel_seconds(call).items()}
    print("\n@", json.dumps(figures), flush=True)


def start(group, is_peer, caches):
    environment = {**tegula.environment_without_shim(), PEER_VARIABLE: "1" * is_peer}
    environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    for owner in "TEGULA", "TRITON", "TORCHINDUCTOR", "FLAGGEMS":
        environment[f"{owner}_CACHE_DIR"] = tempfile.mkdtemp(dir=caches)
    command = [sys.executable, "-W", "ignore", "-m", "benchmarks.survey", group, "--serve"]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def message_of(child):
    """Empty if the child has failed, which it says itself."""
    return next((json.loads(line[1:]) for line in child.stdout if line.startswith("@ ")), {})


def measure(groups):
    with tempfile.TemporaryDirectory() as caches:
        children = {(group, is_peer): start(group, is_peer, caches) for group in groups for is_peer in (False, True)}
        ready, figures = [key for key, child in children.items() if message_of(child) is None], defaultdict(dict)
        for key in ready:
            print(file=children[key].stdin, flush=True)
            figures[key] = message_of(children[key])
        for child in children.values():
            child.communicate()
    return figures


def describe(title, ratios):
    level = sum(ratio >= LEVEL for ratio in ratios)
    spread = f"from {min(ratios):.2f}x to {max(ratios):.2f}x, {level} at {LEVEL}x or more"
    return f"{title}: {len(ratios)} kernels, {statistics.geometric_mean(ratios):.2f}x Triton, {spread}"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.survey", description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(GROUPS), help=", ".join(GROUPS))
    parser.add_argument("--json", type=Path, help="also write the ratios to this file")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := [group for group in arguments.groups if group not in GROUPS]:
        parser.error(f"there is no group {unknown[0]}; choose from {', '.join(GROUPS)}")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    if arguments.serve:
        return serve(*arguments.groups)
    figures, ratios = measure(arguments.groups), {}
    for group in arguments.groups:
        ours, theirs = figures[group, False], figures[group, True]
        ratios[group] = {name: time / ours[name] for name, time in theirs.items() if time > SHORTEST and ours.get(name)}
        for name, ratio in ratios[group].items():
            print(f"{group:10} {name[:80]:80} {ours[name] * 1e6:9.1f} us  {ratio:5.2f}x Triton")
    for group, found in ratios.items():
        print(describe(group, found.values()) if found else f"{group}: failed")
    if arguments.json:
        arguments.json.write_text(json.dumps(ratios, indent=1))
    return not all(ratios.values())


if __name__ == "__main__":
    sys.exit(main())
