"""One candidate of a tuner."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

__all__ = ["Config"]


class Config:
    """Values for a kernel's parameters, and the options to compile it with.

    `pre_hook` is called with all the arguments, as a dictionary, before each launch with this configuration.
    """

    def __init__(
        self,
        kwargs: dict[str, Any],
        num_warps: int = 4,
        num_stages: int = 3,
        num_ctas: int = 1,
        maxnreg: int | None = None,
        pre_hook: Callable[[dict[str, Any]], object] | None = None,
        ir_override: str | None = None,
    ) -> None:
        self.kwargs = kwargs
        self.num_warps, self.num_stages, self.num_ctas, self.maxnreg = num_warps, num_stages, num_ctas, maxnreg
        self.pre_hook, self.ir_override = pre_hook, ir_override

    def all_kwargs(self) -> dict[str, Any]:
        """The keywords that a launch with this configuration gets."""
        keywords = dict(self.kwargs, num_warps=self.num_warps, num_ctas=self.num_ctas, num_stages=self.num_stages)
        if self.maxnreg is not None:
            keywords["maxnreg"] = self.maxnreg
        if self.ir_override is not None:
            keywords["ir_override"] = self.ir_override
        return keywords

    def __str__(self) -> str:
        options = {name: getattr(self, name) for name in ("num_warps", "num_ctas", "num_stages", "maxnreg")}
        return ", ".join(f"{name}: {value}" for name, value in (*self.kwargs.items(), *options.items()))

    def __repr__(self) -> str:
        return f"Config({self})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and (self.all_kwargs(), self.pre_hook) == (other.all_kwargs(), other.pre_hook)

    def __hash__(self) -> int:
        return hash(frozenset(item for item in self.all_kwargs().items() if not isinstance(item[1], list | dict)))
