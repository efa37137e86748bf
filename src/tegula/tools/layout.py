"""`tegula layout`: draws a layout in the terminal, or as SVG."""

from __future__ import annotations

from pathlib import Path

from rich.console import Console
from rich.text import Text

from tegula.layouts import LayoutError
from tegula.layouts.drawing import Drawing, draw
from tegula.tools.layout_text import parse_layout


def show_layout(text: str, shape: str | None, element_bits: int | None, svg: Path | None) -> None:
    try:
        drawing = draw(parse_layout(text), _parse_shape(shape) if shape else None, element_bits)
        if svg:
            svg.write_text(drawing.as_svg())
        else:
            _print(drawing)
    except (LayoutError, OSError) as error:
        raise SystemExit(f"tegula layout: {error}") from None


def _parse_shape(text: str) -> list[int]:
    sides = text.replace("x", ",").replace(" ", "").split(",")
    if not all(side.isdecimal() and len(side) < 8 for side in sides):
        raise LayoutError(f"a shape is written as 32,64, not {text!r}")
    return [int(side) for side in sides]


def _print(drawing: Drawing) -> None:
    console, width = Console(soft_wrap=True), max(len(cell.label) for row in drawing.rows for cell in row) + 1
    console.print(Text(drawing.legend))
    for row in drawing.rows:
        console.print(Text.assemble(*((cell.label.rjust(width), f"black on {cell.colour}") for cell in row)))
