"""From one call of an ATen operator, calls of its in-place and `out=` forms."""

import functools

import torch

from tegula.ops.registry import OPERATORS
from tests.ops.agreement import Run, copies, outcome, tensors_in

_OUTPUTS = {
    "alike": torch.zeros_like,
    "with gaps": lambda x: x.new_zeros(*x.shape, 2)[..., 0],
    "of another type": lambda x: torch.zeros_like(
        x, dtype=torch.float32 if x.dtype is torch.float64 else torch.float64
    ),
}
_CORRUPTING = {"cudnn_batch_norm.out"}  # In PyTorch 2.11 it fails an internal assertion, and the process dies later.
_OVERLOOK_GAPS_ON_CUDA = ("max_pool",)  # PyTorch's kernels write such outputs as if they were packed.


def _stem(name):
    packet = name.partition(".")[0]
    return packet.replace("__i", "__") if packet.startswith("__") else packet.removesuffix("_")


@functools.cache
def _relatives(name):
    """The registered keys whose inputs are among those of `name`."""

    def inputs(key):
        return [(each.name, str(each.type)) for each in OPERATORS[key].overload._schema.arguments if not each.is_out]

    options = {"dtype", "layout", "device", "pin_memory"}
    wanted = inputs(name), [each for each in inputs(name) if each[0] not in options]
    return [key for key in OPERATORS if _stem(key) == _stem(name) and inputs(key) in wanted]


def _call(overload, keywords):
    return overload(**keywords)


def other_forms(name, args, kwargs, is_thorough):
    if name not in OPERATORS or "topk" in name:  # Its ties are free.
        return
    if "cudnn_attention_backward" in name:  # It has one form, and no `float64` kernel to measure rounding against.
        return
    operator = OPERATORS[name]
    given = {**dict(zip((each.name for each in operator.parameters), args)), **kwargs}
    results = outcome(functools.partial(_call, operator.overload), (copies(given),))
    if isinstance(results, Exception) or any(each.is_out for each in operator.parameters):
        return
    for key in (key for key in _relatives(name) if key not in _CORRUPTING):
        parameters, call = OPERATORS[key].parameters, functools.partial(_call, OPERATORS[key].overload)
        inputs = {each.name: given[each.name] for each in parameters if each.name in given}
        outs = [each.name for each in parameters if each.is_out]
        if not outs:
            yield Run(key, call, (inputs,))
        elif len(tensors_in(results[: len(outs)])) == len(outs):
            for title, make in list(_OUTPUTS.items())[: None if is_thorough else 1]:
                if title == "with gaps" and results[0].is_cuda and key.startswith(_OVERLOOK_GAPS_ON_CUDA):
                    continue
                yield Run(f"{key} {title}", call, ({**inputs, **{out: make(x) for out, x in zip(outs, results)}},))
