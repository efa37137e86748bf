"""Shrinks a failing kernel for as long as it fails in the same way."""

import re
from dataclasses import replace

DEFINITION = re.compile(r"( *)(v\d+) = (.*)  # (\w+)(\[.*\])")


def reduce(case, still_fails):
    while True:
        before = case.lines
        for edits in _removals, _simplifications:
            for place in reversed(range(len(case.lines))):
                candidates = edits(case.lines, place) if place < len(case.lines) else ()
                tried = (replace(case, lines=lines) for lines in candidates if _is_closed(lines))
                case = next(filter(still_fails, tried), case)
        if case.lines == before:
            return case


def _indent(line):
    return len(line) - len(line.lstrip())


def _is_closed(lines):
    """Whether it is Python, and defines the names that it uses: a cheap test that spares most runs."""
    text = "\n".join(lines)
    try:
        compile("def kernel():\n pass\n" + "".join(f" {line}\n" for line in lines), "", "exec")
    except SyntaxError:
        return False
    names = r"\b((?:[vitabdk]|trip)\d+)\b"
    return set(re.findall(names, text)) <= set(re.findall(names + " (?:=|in) ", text))


def _removals(lines, place):
    line = lines[place]
    end = next((at for at in range(place + 1, len(lines)) if _indent(lines[at]) <= _indent(line)), len(lines))
    if re.search(r"\btrip\d+ = ", line):
        return  # Without it, a `while` would never end.
    yield lines[:place] + lines[end:]
    if line.strip() != "pass":
        yield [*lines[:place], " " * _indent(line) + "pass", *lines[end:]]
    body = [inner[4:] for inner in lines[place + 1 : end]]
    if line.lstrip().startswith("if "):
        yield lines[:place] + body + lines[end:]
    elif line.lstrip().startswith(("for ", "while ")):
        yield [*lines[:place], body[0].partition(" = ")[0] + " = 0", *body[1:], *lines[end:]]


def _simplifications(lines, place):
    """Cut a definition loose from what it uses."""
    line = lines[place]
    if (match := DEFINITION.fullmatch(line)) and re.search(r"\b[vabdp]\d", match[3]):
        indent, name, expression, dtype, shape = match.groups()
        like = [
            found[2]
            for found in map(DEFINITION.fullmatch, lines[:place])
            if found and found.group(4, 5) == (dtype, shape)
        ]
        inputs = [other for other in like if re.search(rf"\b{other}\b", expression) and other != expression]
        for simpler in f"tl.full({shape}, 1, tl.{dtype})", *inputs:
            yield [*lines[:place], f"{indent}{name} = {simpler}  # {dtype}{shape}", *lines[place + 1 :]]
