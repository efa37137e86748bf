"""Walks statements, and inlines the calls that they make."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from tegula.errors import CompilationError, UnsupportedLanguageConstruct
from tegula.frontend.branches import branch, decide
from tegula.frontend.expressions import bind, combine, evaluate, items_of, unsupported
from tegula.frontend.frame import BREAKING, CONTINUING, EXIT, MAX_CALL_DEPTH, RESULT, RETURNING, Budget, Frame
from tegula.frontend.loops import counted_loop, unless_leaving, unroll, while_loop
from tegula.language import loops
from tegula.language.compile_time import admit
from tegula.language.debugging import device_assert
from tegula.language.function import TileFunction
from tegula.language.structure import materialize
from tegula.language.tensors import tensor


def inline_call(budget: Budget, function: TileFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        bound = function.signature.bind(*args, **kwargs)
    except TypeError as error:
        raise CompilationError(f"{function.__name__}({', '.join(function.arg_names)}): {error}") from None
    bound.apply_defaults()
    for name, value in bound.arguments.items() if function.noinline else ():
        if isinstance(value, tensor) and value.shape:
            raise CompilationError(
                f"{function.__name__} is marked noinline, so it takes only scalars, but {name} is a tile",
                hint="remove noinline=True: tegula inlines every call anyway",
            )
    return run_function(budget, function, {name: admit(value) for name, value in bound.arguments.items()})


def run_function(budget: Budget, function: TileFunction, arguments: dict[str, Any]) -> Any:
    if budget.depth == MAX_CALL_DEPTH:
        raise CompilationError(
            f"calls are nested more than {MAX_CALL_DEPTH} deep",
            hint="calls are inlined, so a recursion must end on a constexpr; otherwise write a loop",
        )
    frame = Frame(function, arguments, budget)
    budget.depth += 1
    run(frame, function.parse().body)
    budget.depth -= 1
    frame.builder.location = frame.caller
    return frame.variables.get(RESULT)


def run(frame: Frame, statements: list[ast.stmt]) -> None:
    _drain(frame, statements[::-1])


def _drain(frame: Frame, pending: list[ast.stmt]) -> None:
    """Run statements off the end of `pending`. A branch may take those that remain into one of its arms."""
    while pending and frame.live:
        if isinstance(frame.variables[EXIT], tensor):
            unless_leaving(frame, partial(_drain, frame, pending if frame.budget.is_shallow else [pending.pop()]))
            continue
        node = pending.pop()
        try:
            frame.budget.statements += 1
            frame.budget.expect(0)
            frame.point_at(node)
            if isinstance(node, ast.If):
                _if(frame, node, pending)
            else:
                _RULES.get(type(node), unsupported)(frame, node)
        except Exception as error:
            raise frame.blame(error, node)  # noqa: B904 (it sets the cause)


def _if(frame: Frame, node: ast.If, pending: list[ast.stmt]) -> None:
    condition = decide(evaluate(frame, node.test))
    if isinstance(condition, tensor):
        frame.point_at(node)
        then, otherwise = partial(run, frame, node.body), partial(run, frame, node.orelse)
        branch(frame, condition, then, otherwise, rest=partial(_drain, frame, pending))
    else:
        frame.budget.choices += 1
        pending += reversed(node.body if condition else node.orelse)


def _assign(frame: Frame, node: ast.Assign) -> None:
    value = materialize(evaluate(frame, node.value))
    for target in node.targets:
        bind(frame, target, value)


def _annotated_assign(frame: Frame, node: ast.AnnAssign) -> None:
    if node.value is not None:
        value = evaluate(frame, node.value)
        bind(frame, node.target, value if "constexpr" in ast.unparse(node.annotation) else materialize(value))


def _augmented_assign(frame: Frame, node: ast.AugAssign) -> None:
    value = combine(frame, node, evaluate(frame, node.target), evaluate(frame, node.value))
    bind(frame, node.target, materialize(value))


def _expression(frame: Frame, node: ast.Expr) -> None:
    evaluate(frame, node.value)
    if isinstance(node.value, ast.Call) and not any(isinstance(part, ast.Call) for part in ast.walk(node.value.func)):
        callee = evaluate(frame, node.value.func)
        if reason := inspect.getattr_static(getattr(callee, "__func__", callee), "_must_use_result", False):
            raise CompilationError(
                f"The result of {ast.unparse(node.value.func)} is not being used",
                hint=None if reason is True else reason,
            )


def _return(frame: Frame, node: ast.Return) -> None:
    if node.value is not None and (value := evaluate(frame, node.value)) is not None:
        frame.variables[RESULT] = value
    frame.jump(RETURNING)


def _refuse_else(node: ast.For | ast.While) -> None:
    if node.orelse:
        raise UnsupportedLanguageConstruct("a loop in a kernel cannot have an `else`")


def _for(frame: Frame, node: ast.For) -> None:
    def iterate(value: Any) -> None:
        bind(frame, node.target, value)
        run(frame, node.body)

    _refuse_else(node)
    iterable = evaluate(frame, node.iter)
    frame.point_at(node)
    if isinstance(iterable, loops.range):
        first_op = len(frame.builder.block.ops)
        counted_loop(frame, node, iterable, iterate)
        frame.advise(node, first_op)
    else:
        unroll(frame, items_of(iterable), iterate)


def _while(frame: Frame, node: ast.While) -> None:
    _refuse_else(node)
    while_loop(frame, node, partial(evaluate, frame, node.test), partial(run, frame, node.body))


def _with(frame: Frame, node: ast.With) -> None:
    with ExitStack() as contexts:
        for item in node.items:
            entered = admit(contexts.enter_context(evaluate(frame, item.context_expr)))
            if item.optional_vars:
                bind(frame, item.optional_vars, entered)
        run(frame, node.body)


def _assert(frame: Frame, node: ast.Assert) -> None:
    condition, message = evaluate(frame, node.test), evaluate(frame, node.msg) if node.msg else ""
    frame.point_at(node)
    device_assert(condition if isinstance(condition, tensor) else bool(condition), message)


def _raise(frame: Frame, node: ast.Raise) -> None:
    raised = evaluate(frame, node.exc) if node.exc else None
    raise CompilationError(
        f"the kernel raises {raised!r}",
        hint="`raise` is reached while compiling; to check at run time, use tl.device_assert",
    )


_RULES: dict[type[ast.stmt], Callable[[Frame, Any], None]] = {
    ast.Assign: _assign,
    ast.AnnAssign: _annotated_assign,
    ast.AugAssign: _augmented_assign,
    ast.Expr: _expression,
    ast.Pass: lambda frame, node: None,
    ast.Return: _return,
    ast.Break: lambda frame, node: frame.jump(BREAKING),
    ast.Continue: lambda frame, node: frame.jump(CONTINUING),
    ast.For: _for,
    ast.While: _while,
    ast.With: _with,
    ast.Assert: _assert,
    ast.Raise: _raise,
}
