"""Suggestions for a misspelt name."""

from __future__ import annotations

import difflib


def suggestion(name: str, known: list[str], cutoff: float = 0.6) -> str | None:
    close = difflib.get_close_matches(name, known, n=1, cutoff=cutoff)
    return f"did you mean `{close[0]}`?" if close else None
