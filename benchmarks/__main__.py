"""Times tegula beside PyTorch and, on a GPU, beside stock Triton, from empty caches and in one run."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.compiler import PEER_VARIABLE
from benchmarks.kernels import streaming
from benchmarks.measuring import host_seconds, keep_freed_memory, measure
from benchmarks.workloads import SUITES, WORKLOADS


def parse_arguments():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    choices = ", ".join(["all", *SUITES, *WORKLOADS])
    parser.add_argument("names", nargs="*", default=["yardstick"], help=f"suites or workloads: {choices}")
    parser.add_argument("--compiled", action="store_true", help="compare with torch.compile, not eager PyTorch")
    parser.add_argument("--alone", action="store_true", help="leave stock Triton out")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    arguments = parser.parse_args()
    groups = {"all": WORKLOADS, **SUITES}
    arguments.names = [name for given in arguments.names for name in groups.get(given, [given])]
    if unknown := [name for name in arguments.names if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]}; choose from {choices}")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    return arguments


def measure_launch(device):
    """This comes first, so that no workload's first call pays for loading the compiler."""
    x, y, out = (torch.randn(256, device=device) for _ in range(3))
    launch = lambda: streaming.add[(1,)](x, y, out, 256, BLOCK=256)
    launch()
    assert torch.equal(out, x + y)
    return host_seconds({"kernel_s": launch, "torch_s": lambda: torch.add(x, y, out=out)}, device)


def measure_peer(names):
    """Stock Triton's figures, from a process of its own."""
    from tegula import environment_without_shim

    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "figures.json")
        command = [sys.executable, "-m", "benchmarks", "cuda", *names, "--alone", "--json", str(report)]
        environment = {**environment_without_shim(), PEER_VARIABLE: "1"}
        child = subprocess.run(command, env=environment, cwd=Path(__file__).parents[1], capture_output=True, text=True)
        if report.exists():
            return json.loads(report.read_text())
    print(f"stock Triton is left out: {child.stderr.strip().rpartition(os.linesep)[2]}")
    return None


def describe(name, row, peer):
    text = f"{name:24} {'ok' if row['right'] else 'WRONG':5} {row['kernel_s'] * 1e6:9.1f} us"
    text += f"  {row['torch_s'] / row['kernel_s']:5.2f}x PyTorch"
    if "numpy_s" in row:
        text += f"  {row['numpy_s'] / row['kernel_s']:5.2f}x NumPy"
    if peer:
        text += f"  {peer['kernel_s'] / row['kernel_s']:5.2f}x Triton"
    for label, key in ("compile", "compile_s"), ("first call", "first_call_s"):
        text += f"  {label} {row[key] * 1e3:4.0f} ms" + (f" (Triton {peer[key] * 1e3:4.0f})" if peer else "")
    return text + (f"  {row['flops'] / row['kernel_s'] / 1e12:7.3f} TFLOP/s" if row["flops"] else "")


def summarize(figures, peer, compiled):
    rows, launch = figures["workloads"], figures["launch"]
    speedup = statistics.geometric_mean(row["torch_s"] / row["kernel_s"] for row in rows.values())
    mean = f"geometric mean {speedup:.2f}x {'torch.compile' if compiled else 'PyTorch'}"
    first = f"first calls {sum(row['first_call_s'] for row in rows.values()):.2f} s in all"
    warm = f"warm launch {launch['kernel_s'] * 1e6:.2f} us, torch.add {launch['torch_s'] * 1e6:.2f} us"
    if compiled:
        share = statistics.median(row["first_call_s"] / row["torch_first_call_s"] for row in rows.values())
        first += f", median {share:.3f}x torch.compile's"
    if peer:
        theirs = peer["workloads"]
        mean += f", {statistics.geometric_mean(theirs[n]['kernel_s'] / rows[n]['kernel_s'] for n in rows):.2f}x Triton"
        first += f", Triton {sum(row['first_call_s'] for row in theirs.values()):.2f} s"
        warm += f", Triton {peer['launch']['kernel_s'] * 1e6:.2f} us"
    return f"{mean}\n{first}\n{warm}"


def run(arguments):
    device = arguments.device
    peer = measure_peer(arguments.names) if device == "cuda" and not arguments.alone else None
    torch.manual_seed(0)
    keep_freed_memory()
    figures = {"device": device, "launch": measure_launch(device), "workloads": {}, "triton": peer}
    for name in arguments.names:
        work = WORKLOADS[name](device)
        if arguments.compiled:
            torch.compiler.reset()
            work.reference = torch.compile(work.reference)
        row = figures["workloads"][name] = measure(work, device)
        print(describe(name, row, peer and peer["workloads"][name]), flush=True)
    print(summarize(figures, peer, arguments.compiled))
    if arguments.json:
        arguments.json.write_text(json.dumps(figures, indent=1))
    return all(row["right"] for row in figures["workloads"].values())


def main():
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as caches:
        for owner in "TEGULA", "TRITON", "TORCHINDUCTOR":
            os.environ[f"{owner}_CACHE_DIR"] = os.path.join(caches, owner.lower())
        os.environ["CUDA_CACHE_DISABLE"] = "1"
        sys.exit(0 if run(arguments) else 1)


if __name__ == "__main__":
    main()
