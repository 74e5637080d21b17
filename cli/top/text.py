"""Lines of styled text. Our own is all ASCII, so that any terminal shows it."""

import os
import re
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

PLAIN, BOLD, DIM, BAD, GOOD, WARN = "", "1", "2", "1;31", "32", "33"  # SGR parameters
INVERSE, ALARM = "1;7", "1;7;31"
Span = tuple[str, str]  # text and style
Line = list[Span]


def printable(text: str) -> str:
    """A name or a message must not be able to steer the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def pad(text: str, width: int) -> str:
    return set_cell_size(printable(text), max(width, 0))


def number(value: float | None, width: int, digits: int) -> str:
    """Always `width` wide with a space in front. Decimals go first, and digits are never cut."""
    if value is None:
        return "-".rjust(width)
    for kept in range(digits, -1, -1):
        if len(text := f"{value:z.{kept}f}") < width:
            return text.rjust(width)
    return ("<<<" if value < 0 else ">>>").rjust(width)


def wrapped(text: str, style: str, width: int) -> list[Line]:
    lines = textwrap.wrap(printable(text), max(width, 8), subsequent_indent="  ")
    return [[(line, style)] for line in lines]


def packed(spans: Sequence[Span], width: int) -> list[Line]:
    """Side by side, on as few lines as will hold them whole."""
    lines: list[Line] = []
    room = 0
    for text, style in spans:
        if cell_len(text) > room:
            lines.append([])
            room = width
        lines[-1] += [(text, style), ("  ", PLAIN)]
        room -= cell_len(text) + 2
    return lines


def to_ansi(line: Line, width: int, encoding: str) -> bytes:
    parts = []
    for text, style in line:
        text = printable(text)
        if not text.isascii() and "utf" not in encoding.lower():
            text = "".join(c if c.isascii() else "?" * cell_len(c) for c in text)
        if (size := cell_len(text)) > width:
            text, size = set_cell_size(text, width), width
        width -= size
        if os.environ.get("NO_COLOR"):
            style = re.sub(r";?3\d", "", style)
        parts.append(f"\x1b[{style}m{text}\x1b[m" if style else text)
    # Erasing from a full line would take its last character too.
    return ("".join(parts) + ("\x1b[K" if width > 0 else "")).encode()


def short_names(names: Sequence[str], width: int) -> list[str]:
    """left_shoulder_pitch_joint becomes L_shoul_pitch, and no two become the same."""
    if all(cell_len(name) <= width for name in names):
        return list(names)
    split = [name.split("_") for name in names]
    for end in (-1, 0):
        while all(len(words) > 1 and words[end] == split[0][end] for words in split):
            for words in split:
                del words[end]
    short = [_squeezed(words, width) for words in split]
    return [
        name if short.count(name) == 1 else f"{name[: width - len(str(i)) - 1]}#{i}"
        for i, name in enumerate(short, 1)
    ]


def _squeezed(words: list[str], width: int) -> str:
    words = [{"left": "L", "right": "R"}.get(word, word) for word in words]
    while cell_len("_".join(words)) > width and len(longest := max(words, key=len)) > 1:
        words[words.index(longest)] = longest[:-1]
    return pad("_".join(words), width).rstrip()
