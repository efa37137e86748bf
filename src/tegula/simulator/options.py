"""What a caller tells the simulator about a launch: the memory it may touch and the checks to make."""

from __future__ import annotations

from dataclasses import dataclass, fields


@dataclass(frozen=True, slots=True)
class Region:
    """Host memory that the kernel may access as global memory, at its real address: a tensor's whole storage."""

    name: str
    address: int
    size: int
    writable: bool = True


@dataclass(frozen=True, slots=True)
class Checks:
    """The faults that raise. A deadlock always does, as the alternative is to hang."""

    bounds: bool = True
    """When off, addresses outside every region go to the host's memory if it is mapped, and else read as zero."""
    alignment: bool = True
    uninitialized: bool = True
    races: bool = True
    proxy_fences: bool = True
    async_waits: bool = True

    @classmethod
    def without(cls, *names: str) -> Checks:
        """Return every check but those named; `all` names them all."""
        known = [check.name for check in fields(cls)]
        for name in names:
            if name != "all" and name not in known:
                raise ValueError(f"the simulator has no check {name!r}; it has {', '.join(known)} and all")
        return cls(**{name: name not in names and "all" not in names for name in known})

    def __and__(self, other: Checks) -> Checks:
        """Return the checks that both make."""
        return Checks(*[getattr(self, check.name) and getattr(other, check.name) for check in fields(self)])
