"""Tells hooks what is about to be compiled, in a form from which `JITFunction.preload` compiles it again."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from tegula.errors import LaunchError
from tegula.language.dtypes import dtype
from tegula.language.function import TileFunction
from tegula.options import Options
from tegula.runtime import targets
from tegula.runtime.compiled import CompiledKernel, compile
from tegula.runtime.source import ASTSource

FORMAT_VERSION = 1


def call_compile_hook(
    hook: Callable[..., object], fn: TileFunction, source: ASTSource, options: Options, is_warmup: bool
) -> object:
    record = {
        "version": FORMAT_VERSION,
        "name": _full_name(fn),
        "signature": source.signature,
        "constants": list(source.constants.items()),
        "attrs": list(source.attrs.items()),
        "options": dataclasses.asdict(options),
    }
    data = json.dumps(record, default=lambda value: {"dtype": str(value)} if isinstance(value, dtype) else {})
    details = {
        **dataclasses.asdict(options),
        "signature": source.signature,
        "constants": source.constants,
        "is_warmup": is_warmup,
        "configs": [source.attrs],
        "device": max(0, targets.default_device()),
        "specialization_data": data,
    }
    listing = ", ".join(f"{name}: {kind}" for name, kind in source.signature.items())
    summary = f"{source.name}[num_warps={options.num_warps}, num_stages={options.num_stages}]({listing})"
    info = SimpleNamespace(module=fn.__module__, name=fn.__qualname__, jit_function=fn)
    return hook(key=data, repr=summary, fn=info, compile=details, is_manual_warmup=is_warmup, already_compiled=False)


def preload(fn: TileFunction, specialization_data: str) -> CompiledKernel:
    record = json.loads(specialization_data)
    if record.get("version") != FORMAT_VERSION:
        raise LaunchError("this specialization data was written by another compiler, or by a later tegula")
    if record["name"] != _full_name(fn):
        raise LaunchError(f"Specialization data is for {record['name']}, not for {_full_name(fn)}")
    constants = {tuple(at): _constant(value) for at, value in record["constants"]}
    attrs = {tuple(at): facts for at, facts in record["attrs"]}
    return compile(ASTSource(fn, record["signature"], constants, attrs), options=record["options"])


def _full_name(fn: TileFunction) -> str:
    return f"{fn.__module__}.{fn.__qualname__}"


def _constant(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_constant, value))
    if isinstance(value, dict):
        if "dtype" not in value:
            raise LaunchError("only numbers, strings, dtypes and tuples of them can be preloaded as constexprs")
        return dtype(value["dtype"])
    return value
