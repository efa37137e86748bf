"""Runs every check that needs a GPU, each with a time limit and a log of its own."""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.compiler import PEER_VARIABLE

ROOT = Path(__file__).parents[1]
GROUPS = ("tests", "operators", "clients", "fuzz", "sanitizer", "benchmarks", "profile")
SECTIONS = ("SpeedOfLight", "MemoryWorkloadAnalysis", "Occupancy", "WarpStateStats")


@dataclass
class Step:
    group: str
    name: str
    seconds: float
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)


def list_steps(logs, profiled, patience):
    python, jobs = [sys.executable, "-m"], str(min(os.cpu_count(), 12))
    pytest = [*python, "pytest", "-q", "--targets", "cuda"]
    shared_out = ["-n", jobs, "--dist", "worksteal"]
    yield Step("tests", "tests", 150, [*pytest, *shared_out, "-k", "cuda or gpu"])
    samples = [*python, "tests.ops.opinfo", "--device", "cuda", "--dtypes", "float32", "--samples", "1"]
    yield Step("operators", "operators", 300, samples)
    cases = [str(path.relative_to(ROOT)) for path in sorted(ROOT.glob("tests/compat/clients/*_cases.py"))]
    clients = [*python, "tegula", "run", "-m", "pytest", "-q", *shared_out, *cases, "--configs", "0"]
    yield Step("clients", "clients", 200, clients, {"TEGULA_TRITON_VERSION": "3.7.1"})
    fuzz = [*python, "tests.fuzz", "cuda", "0:20000", "--jobs", jobs, "--seconds", str(45 * patience)]
    yield Step("fuzz", "fuzz", 75, fuzz)
    products = [*python, "tests.planning.test_random_products", "cuda", "0", "40"]
    yield Step("fuzz", "fuzz-products", 75, products)
    for tool in "memcheck", "racecheck", "synccheck":
        sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--target-processes", "all"]
        chosen = ["tests/planning/test_pipelines.py", "tests/codegen/test_asynchronous.py", "-k", "cuda"]
        yield Step("sanitizer", tool, 90, [*sanitizer, *pytest, "-n", jobs, *chosen])
    benchmarks = [*python, "benchmarks", "cuda"]
    yield Step("benchmarks", "benchmarks", 180, [*benchmarks, "all", "--json", str(logs / "figures.json")])
    yield Step("benchmarks", "models", 90, [*python, "benchmarks.models", "cuda"])
    yield Step("benchmarks", "libraries", 90, [*python, "benchmarks.libraries", "cuda"])
    yield Step("benchmarks", "survey", 180, [*python, "benchmarks.survey"])
    for entry in profiled:
        workload, _, kernel = entry.partition(":")
        ncu = ["ncu", "--kernel-name", kernel or workload, "--launch-count", "1"]
        ncu += [word for section in SECTIONS for word in ("--section", section)]
        for compiler, environment in ("tegula", {}), ("triton", {PEER_VARIABLE: "1"}):
            yield Step(
                "profile", f"ncu-{workload}-{compiler}", 45, [*ncu, *benchmarks, workload, "--alone"], environment
            )


def run(step, log, patience):
    """What became of the step: "passed", or why not."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which(step.command[0], path=os.pathsep.join([*os.get_exec_path(), str(toolkit)]))
    if program is None:
        return f"not run: there is no {step.command[0]}"
    with log.open("w") as output:
        print(f"$ {shlex.join(step.command)}", file=output, flush=True)
        process = subprocess.Popen(
            [program, *step.command[1:]],
            cwd=ROOT,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **step.environment},
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            status = process.wait(step.seconds * patience)
        except subprocess.TimeoutExpired:
            return "ran out of time"
        finally:
            if process.poll() is None:  # A kernel that hangs takes no notice of gentler signals.
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    return f"failed with status {status}" if status else "passed"


def parse_arguments():
    parser = argparse.ArgumentParser("python -m scripts.check_gpu", description=__doc__)
    parser.add_argument("groups", nargs="*", default=GROUPS, help=f"any of {', '.join(GROUPS)}; by default, all")
    parser.add_argument("--logs", type=Path, default=Path("build/gpu"), help="the folder for the logs")
    parser.add_argument("--profile", nargs="+", default=["matmul"], metavar="WORKLOAD[:KERNEL]")
    parser.add_argument("--patience", type=float, default=1, help="a factor on every time limit")
    parser.add_argument("--show", action="store_true", help="print the commands and run nothing")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.groups if name not in GROUPS]:
        parser.error(f"there is no group {unknown[0]}; choose from {', '.join(GROUPS)}")
    if not arguments.show and shutil.which("nvidia-smi") is None:
        parser.error("this machine has no NVIDIA driver")
    return arguments


def main():
    arguments = parse_arguments()
    logs, outcomes = arguments.logs.resolve(), []
    for step in list_steps(logs, arguments.profile, arguments.patience):
        if step.group not in arguments.groups:
            continue
        if arguments.show:
            print(shlex.join([*map("=".join, step.environment.items()), *step.command]))
            continue
        logs.mkdir(parents=True, exist_ok=True)
        log, start = logs / f"{step.name}.log", time.monotonic()
        outcomes.append(run(step, log, arguments.patience))
        print(f"{step.name:28} {time.monotonic() - start:4.0f} s  {outcomes[-1]:24} {log}", flush=True)
    return int(any(outcome != "passed" for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
