"""Bank conflicts and global transactions, counted per source line."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(slots=True)
class LineCounts:
    """The memory traffic of one source line. A request is one instruction run by one warp."""

    shared_requests: int = 0
    bank_conflicts: int = 0
    """Passes through the banks beyond those that the requests' sizes call for."""
    global_requests: int = 0
    global_transactions: int = 0
    """The 32-byte sectors that the requests touched."""
    global_bytes: int = 0
    """The distinct bytes that each request asked for: 32 per transaction when accesses coalesce fully."""


@dataclass(slots=True)
class Counters:
    """Pass one to any number of launches; each adds to `lines`, which is keyed by file and line."""

    lines: dict[tuple[str, int], LineCounts] = field(default_factory=dict)

    @property
    def bank_conflicts(self) -> int:
        return sum(counts.bank_conflicts for counts in self.lines.values())

    @property
    def global_transactions(self) -> int:
        return sum(counts.global_transactions for counts in self.lines.values())

    def __str__(self) -> str:
        rows = [("line", "shared requests", "bank conflicts", "global requests", "transactions", "bytes used")]
        for (file, line), counts in sorted(self.lines.items()):
            moved = 32 * counts.global_transactions
            numbers = counts.shared_requests, counts.bank_conflicts, counts.global_requests, counts.global_transactions
            first, second, third, fourth = map(str, numbers)
            used = f"{counts.global_bytes / moved:.0%}" if moved else "-"
            rows.append((f"{file}:{line}", first, second, third, fourth, used))
        widths = [max(map(len, column)) for column in zip(*rows)]
        return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)
