"""Runs one call of an operator: on the first of its implementations that takes it, or else on PyTorch's kernel."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from tegula.errors import LaunchError, OutOfResources, TritonError
from tegula.ops.calls import (
    ON_ONE_DEVICE,
    are_plain,
    call_form,
    check_apart,
    common_device,
    form_of,
    hide_from_dynamo,
    new_cache,
    record,
    remember,
)
from tegula.ops.dtypes import TILE_TYPES, common_type
from tegula.ops.forms import Parameter, bind
from tegula.ops.planning import Tensor, UnsupportedError, planning, require
from tegula.ops.recording import Plan
from tegula.ops.registry import Implementation, Operator

logger = logging.getLogger("tegula.ops")
Native = Callable[..., Any]
_COPIES = ("copy_", "_to_copy", "_to_copy.out")  # Between devices they are transfers, for which there is no kernel.


@dataclass(eq=False)
class Log:
    """How often each operator, by its ATen name, ran on our kernels and on PyTorch's."""

    handled: Counter[str] = field(default_factory=Counter)
    fallbacks: Counter[str] = field(default_factory=Counter)


logs: list[Log] = []


class _Choice(NamedTuple):
    plan: Plan | None
    implementation: Implementation | None  # With no plan, the first that must see the real arguments.
    written: Sequence[int] = ()  # The positions, among the call's tensors, of those that it changes.
    reason: str = ""


def _is_refusal(error: Exception) -> bool:
    """A view that PyTorch refuses to take means wrong arguments too. Errors of our compiler are never hidden."""
    return isinstance(error, UnsupportedError | IndexError | RuntimeError) and not isinstance(error, TritonError)


def _run(operator: Operator, implementation: Implementation, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    inputs, outputs = bind(operator.parameters, args, kwargs)
    for argument, value in zip(operator.parameters, inputs):
        require(not isinstance(value, complex) and (not isinstance(value, torch.dtype) or value in TILE_TYPES))
        require(not isinstance(value, torch.layout) or value is torch.strided)
        require(argument.name != "pin_memory" or not value)
        is_wrapped = argument.is_tensor and isinstance(value, int | float)
        require(implementation.elementwise or not is_wrapped)
    subject = next((x for x in inputs if isinstance(x, Tensor)), None)
    require(subject is None or implementation.takes(subject))
    result = implementation.adapter(implementation.function, inputs, outputs)
    require(subject is not None or not isinstance(result, Tensor) or implementation.takes(result))
    return result


def _written(operator: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> list[int]:
    arguments = operator.parameters
    changed = {each.name for each in arguments if each.is_written}
    positions: list[int] = []
    seen: list[Tensor] = []
    for name, value in (*zip((each.name for each in arguments), args), *kwargs.items()):
        before = len(seen)
        form_of([value], seen)
        positions += range(before, len(seen)) if name in changed else ()
    return positions


def _choose(operator: Operator, args: Sequence[Any], kwargs: dict[str, Any], tensors: list[Tensor]) -> _Choice:
    reason = "nothing is registered for this device"
    try:
        device = common_device(tensors, kwargs.get("device"))
    except UnsupportedError as error:
        return _Choice(None, None, reason=str(error))
    written = _written(operator, args, kwargs)
    has_generator = any(isinstance(value, torch.Generator) for value in (*args, *kwargs.values()))
    for implementation in operator.line_for(device):
        if implementation.eager or has_generator:
            return _Choice(None, implementation, written)
        try:
            plan = record(
                lambda *a, each=implementation, **k: _run(operator, each, a, k), args, kwargs, tensors, device
            )
            return _Choice(plan, implementation, written)
        except Exception as error:
            if not _is_refusal(error):
                raise
            reason = str(error)
    return _Choice(None, None, reason=reason)


def _run_eagerly(
    operator: Operator, first: Implementation, args: Sequence[Any], kwargs: dict[str, Any], tensors: list[Tensor]
) -> tuple[Any, Implementation]:
    device = common_device(tensors, kwargs.get("device"))
    line, reason = operator.line_for(device), ""
    with planning(device, None):
        for implementation in line[line.index(first) :]:
            try:
                return _run(operator, implementation, args, kwargs), implementation
            except Exception as error:
                if not _is_refusal(error):
                    raise
                reason = str(error)
    raise UnsupportedError(reason)


def with_tensors_for_numbers(parameters: Sequence[Parameter], args: Sequence[Any]) -> list[Any]:
    """PyTorch hands Python its wrapped numbers as plain ones, and does not take them back.

    A tensor without axes stands in. It keeps the number's full precision unless that would change the result's type.
    """
    declared = [parameter.is_tensor for parameter in parameters]
    operands = [
        value
        for value, is_tensor in zip(args, declared)
        if is_tensor and isinstance(value, Tensor | int | float | complex)
    ]
    result = list(args)
    for position, (value, is_tensor) in enumerate(zip(args, declared)):
        if is_tensor and isinstance(value, int | float | complex):
            exact = {bool: torch.bool, int: torch.int64, float: torch.float64}.get(type(value), torch.complex128)
            exact = torch.uint64 if type(value) is int and value >= 2**63 else exact
            stand_in = torch.tensor(value, dtype=exact, device="cpu")
            is_harmless = len(operands) == 1 or common_type([*operands, stand_in]) is common_type(operands)
            result[position] = stand_in if is_harmless else stand_in.to(common_type(operands))
    return result


def _sees_lazy_tensors(name: str) -> bool:
    """For most operators, the dispatcher has made the tensors plain."""
    return any(
        torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", key)
        and torch._C._dispatch_kernel_for_dispatch_key_is_fallthrough(f"aten::{name}", key)
        for key in (torch.DispatchKey.Negative, torch.DispatchKey.ZeroTensor)
    )


def make_kernel(operator: Operator, native: Native | None) -> Callable[..., Any]:
    """What PyTorch's dispatcher calls. `native` is the kernel that it replaces."""
    name, choices, is_debugging = operator.name, new_cache(), logger.isEnabledFor
    sees_lazy_tensors = _sees_lazy_tensors(name)

    def fall_back(args: Sequence[Any], kwargs: dict[str, Any], reason: str) -> Any:
        for log in () if name in _COPIES and reason.endswith(ON_ONE_DEVICE) else logs:
            log.fallbacks[name] += 1
        logger.debug("%s: PyTorch (%s)", name, reason)
        if native is None:
            raise NotImplementedError(f"aten::{name} has no kernel for these arguments: {reason}")
        return native(*with_tensors_for_numbers(operator.parameters, args), **kwargs)

    @hide_from_dynamo
    def kernel(*args: Any, **kwargs: Any) -> Any:
        tensors: list[Tensor] = []
        form = call_form(args, kwargs, tensors) if kwargs else form_of(args, tensors)
        if sees_lazy_tensors and not are_plain(tensors):
            return fall_back(args, kwargs, "a tensor is lazily negated or zero")
        if operator.settings:
            form = form, operator.settings()
        choice = choices.get(form)
        if choice is None:
            remember(choices, form, choice := _choose(operator, args, kwargs, tensors))
        plan, implementation, written, reason = choice
        if implementation is not None:
            try:
                if written and len(tensors) > 1:
                    check_apart(tensors, written, implementation.elementwise)
                if plan is not None:
                    result = plan(tensors)
                else:
                    result, implementation = _run_eagerly(operator, implementation, args, kwargs, tensors)
            except (UnsupportedError, OutOfResources) as error:
                reason = str(error)
            except LaunchError as error:
                if "assert" not in str(error).lower() or any(x.is_cuda for x in tensors if isinstance(x, Tensor)):
                    raise
                reason = str(error)  # A bad index or divisor, for which PyTorch has an error of its own.
            else:
                for log in logs:
                    log.handled[name] += 1
                if is_debugging(logging.DEBUG):
                    logger.debug("%s: %s %s", name, implementation.level, implementation.title)
                return result
        return fall_back(args, kwargs, reason)

    return kernel
