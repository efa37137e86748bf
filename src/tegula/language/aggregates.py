"""Classes whose instances live in kernels."""

from __future__ import annotations

import copy
import inspect
from typing import Any

from tegula.errors import CompilationError
from tegula.language.compile_time import admit, base_type, base_value, type_of
from tegula.language.conversions import to_tensor
from tegula.language.tensors import tensor
from tegula.language.tracing import builtin


class aggregate_type(base_type):
    def __init__(self, cls: type, fields: dict[str, Any]) -> None:
        self.cls, self.fields = cls, fields

    def __eq__(self, other: object) -> bool:
        return isinstance(other, aggregate_type) and (self.cls, self.fields) == (other.cls, other.fields)

    def mangle(self) -> str:
        return f"{self.cls.__qualname__}<{', '.join(field.mangle() for field in self.fields.values())}>"


class Aggregate(base_value):
    """The base that `@aggregate` gives a class."""

    __triton_aggregate__ = True
    field_annotations: dict[str, Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        cls = type(self)
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        fields = [
            inspect.Parameter(name, kind, default=getattr(cls, name, inspect.Parameter.empty))
            for name in cls.field_annotations
        ]
        bound = inspect.Signature(fields).bind(*args, **kwargs)
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.field_annotations:
            raise CompilationError(
                f"{type(self).__name__} has no field {name!r}; it has {', '.join(self.field_annotations)}"
            )
        annotation, value = self.field_annotations[name], admit(value)
        if "constexpr" in str(annotation) and isinstance(value, tensor):
            raise CompilationError(f"{type(self).__name__}.{name} is a constexpr, but got a run-time {value}")
        is_tensor = annotation is tensor or str(annotation).rpartition(".")[2] == "tensor"
        super().__setattr__(name, to_tensor(value) if is_tensor else value)

    @property
    def type(self) -> aggregate_type:
        return aggregate_type(self.__class__, {name: type_of(value) for name, value in vars(self).items()})


def aggregate(cls: type) -> type:
    """Make a class with annotated fields usable in kernels. Its `@jit` functions are methods.

    Without an `__init__` it takes its fields in order. Instances cannot be changed: see `aggregate_replace`.
    """
    for member in vars(cls).values():  # Its plain functions are Python that builds part of a kernel.
        if inspect.isfunction(function := getattr(member, "__func__", member)):
            function.is_builtin = True  # type: ignore[attr-defined]
    fields = getattr(cls, "field_annotations", {}) | inspect.get_annotations(cls)
    members = {"field_annotations": fields, "__module__": cls.__module__, "__qualname__": cls.__qualname__}
    return type(
        cls.__name__, (cls,) if issubclass(cls, Aggregate) else (cls, Aggregate), members | {"__doc__": cls.__doc__}
    )


@builtin
def aggregate_replace(instance: Aggregate, **changes: Any) -> Aggregate:
    """A copy of `instance` with some fields changed."""
    if not isinstance(instance, Aggregate):
        raise CompilationError(f"aggregate_replace needs an instance of an @aggregate class, not {instance!r}")
    changed = copy.copy(instance)
    for name, value in changes.items():
        setattr(changed, name, value)
    return changed
