"""Declarations of foreign routines, which tegula does not support."""

from typing import Generic, TypeVar

from tegula.language.tle.unsupported import FOREIGN_CODE, refusing

__all__ = ["InOut", "Input", "dialect"]

T = TypeVar("T")

dialect = refusing("dialect", FOREIGN_CODE)


class Input(Generic[T]):
    """Annotates a parameter that a routine reads."""


class InOut(Generic[T]):
    """Annotates a parameter that a routine reads and writes."""
