"""Compares our operators with PyTorch's on its own OpInfo samples.

    python -m tests.ops.opinfo [NAME ...] [--dtypes float32,int64] [--samples 8] [--journal FILE]

A sample counts if all that it computes is registered. It runs as it is, with inputs in other layouts, and through the
in-place form, the `out=` form and the backward pass. The first few ATen calls of each kind that it leads to are then
repeated in their other registered forms, many of which Python's API never reaches. Error samples must raise PyTorch's
errors. With a journal, a run goes on where the last one stopped, and repeats only what failed.
"""

import argparse
import faulthandler
import gc
import json
import random
import sys
import warnings
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

from tegula import ops
from tegula.ops.registry import OPERATORS, load_library
from tegula.progress import showing_progress
from tests.ops.agreement import Run, assert_agree, copies, outcome, tensors_in
from tests.ops.census import Census
from tests.ops.other_forms import other_forms

DTYPES = "float32,int64,bool,bfloat16,float16,float64,int32,uint8,int8,int16"
UNINITIALISED = ("empty", "new_empty", "resize")
REPEATED_CALLS = 2  # Of one ATen key, for each operator and type.


@dataclass
class Tally:
    runs: int = 0  # That PyTorch gives a result for.
    on_our_kernels: int = 0
    on_two_devices: int = 0  # Further runs, which mix the host's tensors with a GPU's.
    errors: int = 0  # Runs that PyTorch refuses.
    failures: list = field(default_factory=list)
    handled: Counter = field(default_factory=Counter)
    fallbacks: Counter = field(default_factory=Counter)

    def add(self, other):
        for name, value in other.items():
            setattr(self, name, getattr(self, name) + type(getattr(self, name))(value))


def comparable(info, x, args, kwargs, result):
    """`topk` may pick any of equal elements, and give them in any order unless they are to be sorted."""
    if info.name != "topk":
        return result
    dim, is_sorted = args[1] if len(args) > 1 else kwargs.get("dim", -1), args[3] if len(args) > 3 else True
    values, indices = (each.movedim(dim, -1) for each in result)
    assert torch.equal(x.movedim(dim, -1).gather(-1, indices), values)
    assert all(len(set(line)) == len(line) for line in torch.atleast_2d(indices).flatten(0, -2).tolist())
    return (values if is_sorted else values.sort()[0]), torch.zeros_like(indices)


def _transposed(x):
    return x.detach().mT.contiguous().mT if x.ndim > 1 else x


def _channels_last(x):
    return x.detach().movedim(1, -1).contiguous().movedim(-1, 1) if x.ndim in (4, 5) else x


@lru_cache(maxsize=4096)
def _weights(shape, dtype, device):
    """Made unseen in the run on PyTorch, and kept, so that their transfer to a GPU is no part of the sample."""
    with _disable_current_modes():
        return torch.tensor([i % 13 / 4 - 1 for i in range(shape.numel())]).to(device, dtype).view(shape)


def runs_of(info, sample, dtype, gradient_types):
    function = info.op

    def plain(x, args, kwargs):
        return comparable(info, x, args, kwargs, function(x, *args, **kwargs))

    def in_place(x, args, kwargs):
        return info.inplace_variant(x, *args, **kwargs)

    def into_out(x, args, kwargs):
        resizes = info.name != "normal"  # PyTorch's own does not.
        models = function(x, *args, **kwargs)
        out = tree_map_only(torch.Tensor, lambda model: model.new_empty(0 if resizes else model.shape), models)
        function(x, *args, **kwargs, out=tuple(out) if isinstance(out, tuple) else out)
        return comparable(info, x, args, kwargs, out)

    def backward(x, args, kwargs):
        wanted = [each.requires_grad_() for each, flag in zip(tensors_in((x, args, kwargs)), flags) if flag]
        results = [each for each in tensors_in(plain(x, args, kwargs)) if each.requires_grad]
        weights = [_weights(y.shape, y.dtype, y.device) for y in results]
        return torch.autograd.grad(results, wanted, weights, allow_unused=True)

    arguments, scattered = (sample.input, sample.args, sample.kwargs), sample.noncontiguous()
    flags = [each.requires_grad for each in tensors_in(arguments)]
    yield Run("plain", plain, arguments)
    yield Run("non-contiguous", plain, (scattered.input, scattered.args, scattered.kwargs))
    if dtype is torch.float32:  # Layouts are planned alike for all types.
        for title, layout in ("transposed", _transposed), ("channels last", _channels_last):
            moved = tree_map_only(torch.Tensor, layout, arguments)
            if any(x.stride() != y.stride() for x, y in zip(tensors_in(moved), tensors_in(arguments))):
                yield Run(title, plain, moved)
    if info.inplace_variant:
        yield Run("in place", in_place, arguments)
    if info.supports_out:
        yield Run("out=", into_out, arguments)
    has_free_ties = info.name == "topk" and dtype.itemsize < 4 and sample.input.is_cuda
    if any(flags) and dtype in gradient_types and not has_free_ties:
        yield Run("backward", backward, arguments)


class StableSorts(TorchDispatchMode):
    """Unless it is asked not to, PyTorch may put equal elements in any order. Ours always keep theirs."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.overloadpacket is not torch.ops.aten.sort:
            return function(*args, **(kwargs or {}))
        keywords = {**dict(zip(("self", "dim", "descending"), args)), **(kwargs or {}), "stable": True}
        return (torch.ops.aten.sort.values_stable if "values" in keywords else torch.ops.aten.sort.stable)(**keywords)


def on_pytorch(run):
    arguments = copies(run.arguments)
    torch.manual_seed(0)
    with Census() as census:
        outcome(run.function, arguments)
    torch.manual_seed(0)  # Under a dispatch mode, some operators decompose otherwise.
    with StableSorts() if any(name.startswith("sort") for name in census.computing) else nullcontext():
        return outcome(run.function, copies(run.arguments)), census


def is_registered(census):
    return census.computing and census.computing.keys() <= OPERATORS.keys()


def expectations(info, samples, dtype, gradient_types, beyond, as_is):
    """Each run, what it gives on PyTorch's kernels, and the operators that it reaches."""
    repeated = Counter()
    for sample in samples:
        if any(x.layout is not torch.strided for x in tensors_in((sample.input, sample.args, sample.kwargs))):
            continue
        for run in runs_of(info, sample, dtype, gradient_types):
            want, census = on_pytorch(run)
            if run.title == "plain" and (not census.computing or bool(is_registered(census)) == beyond):
                break
            yield run, want, census
            if beyond or as_is:
                break
            for name, args, kwargs in census.calls if run.title in ("plain", "backward") else ():
                repeated[name] += 1
                if repeated[name] <= REPEATED_CALLS and not isinstance(want, Exception):
                    others = other_forms(name, args, kwargs, dtype is torch.float32 and repeated[name] == 1)
                    yield from ((other, *on_pytorch(other)) for other in others)


def _is_a_quirk_of_cuda(got, run, census):
    """Whether PyTorch's own CPU kernel gives our values, or says that there are none, as for a division by zero."""
    if isinstance(got, Exception) or not any(x.is_cuda for x in tensors_in(run.arguments)):
        return False
    run = run._replace(arguments=tree_map_only(torch.Tensor, torch.Tensor.cpu, run.arguments))
    want = outcome(run.function, copies(run.arguments))
    if isinstance(want, Exception):
        return "ZeroDivisionError" in str(want)
    try:
        assert_agree(tree_map_only(torch.Tensor, torch.Tensor.cpu, got), want, run, census)
    except AssertionError:
        return False
    return True


def compare(title, expected, tally):
    expected, found = list(expected), []
    fresh = [copies(run.arguments) for run, _, _ in expected]
    with ops.use() as log:
        for (run, want, census), arguments in zip(expected, fresh):
            torch.manual_seed(0)
            log.handled.clear()
            log.fallbacks.clear()
            found.append(outcome(run.function, arguments))
            if isinstance(want, Exception):
                tally.errors += 1
            elif len(census.devices) > 1:
                tally.on_two_devices += 1
            elif log.handled or log.fallbacks:
                tally.runs += 1
                tally.on_our_kernels += not log.fallbacks
                tally.handled.update(log.handled.keys())
                tally.fallbacks.update(log.fallbacks.keys())
    for (run, want, census), got in zip(expected, found):
        try:
            assert_agree(got, want, run, census)
        except AssertionError as error:
            if "Mismatched" in str(error) and _is_a_quirk_of_cuda(got, run, census):
                continue
            shown = tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}{x.stride()}", run.arguments)
            tally.failures.append(" ".join(f"{title} {run.title}: {error!s:.330} | {shown!s:.300}".split()))


def check(
    info,
    dtype,
    device="cpu",
    most_samples=None,
    gradient_types=(torch.float32, torch.float64),
    beyond=False,
    as_is=False,
):
    """`dtype` is `None` for the error samples."""
    load_library()
    tally = Tally()
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if dtype is None:
            cases = [case.sample_input for case in info.error_inputs_func(info, device)]
            call = partial(lambda function, x, args, kwargs: function(x, *args, **kwargs), info.op)
            runs = [Run("error", call, (case.input, case.args, case.kwargs)) for case in cases]
            expected = [(run, *on_pytorch(run)) for run in runs]
        else:
            needs_gradients = info.supports_autograd and dtype.is_floating_point
            samples = list(info.sample_inputs_func(info, device, dtype, needs_gradients))
            samples = random.Random(0).sample(samples, min(len(samples), most_samples or len(samples)))
            expected = expectations(info, samples, dtype, gradient_types, beyond, as_is)
        compare(f"{info.full_name} {dtype}", expected, tally)
    return tally


def _types(names):
    return [getattr(torch, name) for name in names.split(",") if name]


def _options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--dtypes", type=_types, default=DTYPES)
    parser.add_argument("--gradients", type=_types, default="float32,float64,bfloat16", help="the types for backward")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--samples", type=int, help="at most this many for each operator and type")
    parser.add_argument("--part", default="0/1", help="one of several equal shares of the operators")
    parser.add_argument("--journal", type=Path, help="a file that keeps the results")
    parser.add_argument("--no-repeats", action="store_true", help="go on past what the journal has as failed")
    parser.add_argument("--as-is", action="store_true", help="run each sample once, in no other form")
    parser.add_argument("--beyond", action="store_true", help="instead, the samples that need unregistered operators")
    return parser.parse_args()


def _note(path, key, tally):
    if path:
        with path.open("a") as journal:
            print(json.dumps([key, vars(tally)]), file=journal)


def main():
    options = _options()
    faulthandler.enable()
    gc.freeze()  # Or else each collection walks all that was imported.
    part, parts = map(int, options.part.split("/"))
    infos = [
        info
        for info in op_db[part::parts]
        if not info.name.startswith(UNINITIALISED)
        and (not options.names or info.name.removeprefix("nn.functional.") in options.names)
    ]
    # On a GPU, some error samples end the process.
    work = [(info, None) for info in infos if info.error_inputs_func and options.device == "cpu"]
    work += [(info, dtype) for dtype in options.dtypes for info in infos if info.supports_dtype(dtype, options.device)]
    lines = options.journal.read_text().splitlines() if options.journal and options.journal.exists() else []
    earlier, total = dict(map(json.loads, lines)), Tally()
    for info, dtype in showing_progress(work, "operators"):
        key = f"{info.full_name} {dtype}"
        record = earlier.get(key)
        if record is None or (record["failures"] and not options.no_repeats):
            _note(options.journal, key, Tally(failures=[f"{key} ended the process"]))
            tally = check(
                info, dtype, options.device, options.samples, options.gradients, options.beyond, options.as_is
            )
            if options.device == "cuda":
                torch.cuda.synchronize()  # After a fault, this ends the process, whose later calls would all fail.
            _note(options.journal, key, tally)
            record = vars(tally)
            if tally.failures:
                print(f"{len(tally.failures)} x {tally.failures[0]}", flush=True)
        total.add(record)
    share = total.on_our_kernels / max(total.runs, 1)
    print(f"{total.runs} runs, {share:.1%} on our kernels alone; {total.errors} errors; {len(total.failures)} failures")
    if total.on_two_devices:
        print(f"{total.on_two_devices} more runs use two devices")
    print("fallbacks:", *(f"{name}={count}" for name, count in total.fallbacks.most_common(40)))
    if not options.names:
        print(
            f"{len(total.handled)} of {len(OPERATORS)} keys ran, but not",
            *sorted(OPERATORS.keys() - total.handled.keys()),
        )
    sys.exit(bool(total.failures))


if __name__ == "__main__":
    main()
