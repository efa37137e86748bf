"""A kernel's parameters: what their annotations ask for, and how a call's arguments bind to them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tegula.language.dtypes import dtype
from tegula.runtime.arrays import spelled_element

Binder = Callable[..., tuple[tuple[Any, ...], dict[str, Any]]]

_POINTER = re.compile(r"(?:\*k?|(?:const_)?pointer<|[\w.]*pointer_type\()([\w.]+).*")


@dataclass(frozen=True, slots=True)
class KernelParam:
    num: int
    name: str
    default: Any
    annotation: str
    annotation_type: str  # The type that the annotation fixes, such as "i64" or "*fp32", or "".
    is_constexpr: bool
    is_const: bool
    do_not_specialize: bool
    do_not_specialize_on_alignment: bool

    @property
    def has_default(self) -> bool:
        return self.default is not inspect.Parameter.empty


def annotated_type(annotation: object) -> str:
    """The signature's name for the type that an annotation fixes. `int` fixes none, so that large values widen."""
    if isinstance(annotation, type):
        annotation = annotation.__name__
    if not isinstance(annotation, str | dtype):
        return ""
    text = str(annotation).strip("'\"")
    if pointer := _POINTER.fullmatch(text):
        element = spelled_element(pointer[1])
        return f"*{element}" if element else ""
    return "fp32" if text == "float" else spelled_element(text) or ""


def is_const(annotation: object) -> bool:
    """Whether the annotation is `tl.const`, or a pointer to constant memory."""
    text = getattr(annotation, "__name__", None) or str(annotation)
    return text.rpartition(".")[2] == "const" or text.startswith(("*k", "const_pointer"))


def make_binder(name: str, parameters: Sequence[KernelParam]) -> Binder:
    """A function that gives a call's arguments in the parameters' order, and its other keywords.

    Python's own calls bind ten times faster than `inspect.Signature.bind`, and word their errors as users expect.
    """
    names = [parameter.name for parameter in parameters]
    declared, defaults = [], {}
    for parameter in parameters:
        if parameter.has_default:
            defaults[f"default_{parameter.num}"] = parameter.default
            declared.append(f"{parameter.name}=default_{parameter.num}")
        else:
            declared += ["*"] * (bool(defaults) and "*" not in declared) + [parameter.name]
    source = f"lambda {', '.join([*declared, '**__others'])}: (({''.join(f'{each}, ' for each in names)}), __others)"
    binder = eval(source, defaults)
    binder.__name__ = binder.__qualname__ = name
    return binder
