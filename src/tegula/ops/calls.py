"""Finds the plan for a call by the form of its arguments, and makes it if there is none."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from tegula.ops.dtypes import TILE_TYPES
from tegula.ops.geometry import overlap, same_geometry
from tegula.ops.planning import current, planning, require
from tegula.ops.recording import Plan, Recorder
from tegula.runtime.targets import chosen_target

F = TypeVar("F", bound=Callable[..., Any])

ON_ONE_DEVICE = "tensors on one device"
MOST_PLANS = 2048  # For one operator.
_default_dtype, _chosen_target, _is_alias_of = torch.get_default_dtype, chosen_target.get, torch._C._is_alias_of
_HOST = torch.device("cpu")
_caches: list[dict[Any, Any]] = []


def new_cache() -> dict[Any, Any]:
    _caches.append({})
    return _caches[-1]


def forget_plans() -> None:
    for cache in _caches:
        cache.clear()


def remember(cache: dict[Any, Any], form: Any, plan: Any) -> None:
    if len(cache) >= MOST_PLANS:
        cache.clear()
    cache[form] = plan


def _resolved(device: Any) -> Any:
    """As a tensor's `device` would be. A bare "cuda" means whichever GPU is current."""
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return _HOST if device.type == "cpu" else device


def form_of(values: Iterable[Any], tensors: list[Tensor]) -> tuple[Any, ...]:
    """All that a plan may depend on. The tensors that it meets are appended to `tensors`."""
    form: list[Any] = [_default_dtype(), _chosen_target()]
    for value in values:
        kind = type(value)
        if kind is int or value is None or kind is str:
            form.append(value)
        elif kind is Tensor or (kind is not float and isinstance(value, Tensor)):
            tensors.append(value)
            form += value.shape, value.stride(), value.dtype, value.get_device()
        elif kind is float:
            form += kind, value.hex()  # Which tells -0.0 from 0.0, and makes a NaN equal itself.
        elif kind is list or isinstance(value, tuple):
            form += kind, form_of(value, tensors)
        elif kind is torch.device:
            form.append(_resolved(value))
        else:
            form += kind, value if kind is not torch.Generator else None
    return tuple(form)


def call_form(args: Sequence[Any], kwargs: dict[str, Any], tensors: list[Tensor]) -> tuple[Any, ...]:
    return form_of((*args, *kwargs.values(), *kwargs) if kwargs else args, tensors)


def are_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether their memory holds their values. PyTorch negates some lazily, and gives some zeros no memory at all."""
    return not any(x.is_neg() or x._is_zerotensor() for x in tensors)


def common_device(tensors: Sequence[Tensor], requested: Any = None) -> Any:
    devices = {tensor.device for tensor in tensors}
    if requested is not None:
        devices.add(_resolved(torch.device(requested)))
    require(len(devices) <= 1, ON_ONE_DEVICE)
    where = devices.pop() if devices else _HOST
    require(where.type in ("cpu", "cuda"), "tensors on the CPU or a CUDA device")
    for tensor in tensors:
        require(tensor.layout is torch.strided, f"dense tensors, not {tensor.layout}")
        require(tensor.ndim <= 25, "at most 25 axes")
        require(tensor.dtype in TILE_TYPES, f"tensors of real numbers, not {tensor.dtype}")
    return where


def _substituted(value: Any, stand_ins: Iterator[Tensor]) -> Any:
    if isinstance(value, list | tuple):
        return getattr(type(value), "_make", type(value))(_substituted(item, stand_ins) for item in value)
    return next(stand_ins) if isinstance(value, Tensor) else value


def record(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], tensors: Sequence[Tensor], device: Any
) -> Plan:
    recorder = Recorder(tensors, device)
    stand_ins = iter(recorder.stand_ins)
    args = _substituted(args, stand_ins)
    kwargs = {name: _substituted(value, stand_ins) for name, value in kwargs.items()}
    with planning(device, recorder):
        return recorder.finish(function(*args, **kwargs))


def check_apart(tensors: Sequence[Tensor], written: Sequence[int], elementwise: bool) -> None:
    """Plans take outputs to share no memory with the other arguments, unless they are read element for element."""
    for position in written:
        out = tensors[position]
        for index, other in enumerate(tensors):
            if index != position and _is_alias_of(out, other) and (overlap(out, other) or not out.numel()):
                is_same = out.data_ptr() == other.data_ptr() and same_geometry(out, other)
                require(elementwise and is_same and out.numel(), "an output that does not overlap an input")


def hide_from_dynamo(function: F) -> F:
    """Between its graphs, `torch.compile` tries to compile each Python frame that starts, and would try ours."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def planned(function: F) -> F:
    """Make an implementation callable on real tensors, with a plan for each form of arguments."""
    plans = new_cache()

    @hide_from_dynamo
    def call(*args: Any, **kwargs: Any) -> Any:
        context = current.get()
        if context and context.recorder:
            return function(*args, **kwargs)
        tensors: list[Tensor] = []
        form = call_form(args, kwargs, tensors), context and context.device
        require(are_plain(tensors), "tensors that are not lazily negated or zero")
        if not context and torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
            raise RuntimeError(
                f"{function.__name__} has no gradient, but an argument requires one\n"
                "hint: call it under torch.no_grad(), or in the forward method of a torch.autograd.Function"
            )
        plan = plans.get(form)
        if plan is None:
            plan = record(function, args, kwargs, tensors, common_device(tensors, context and context.device))
            remember(plans, form, plan)
        if (out := kwargs.get("out")) is not None:
            outs = out if isinstance(out, tuple) else (out,)
            check_apart([*outs, *tensors], range(len(outs)), elementwise=True)
        return plan(tensors)

    return cast(F, functools.wraps(function)(call))
