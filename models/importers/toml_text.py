"""Writing TOML as a person would: short numbers, wrapped lists, and patterns for joints."""

import glob
import json
import os
import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from reflexarc.runtime.errors import InputError

WIDTH = 100


def key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else inline(name)


def inline(value: Any) -> str:
    if isinstance(value, dict):
        pairs = ", ".join(f"{key(name)} = {inline(part)}" for name, part in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(inline, value))}]"
    if isinstance(value, float):
        return f"{value + 0.0:.7g}"  # all that float32 holds, and no -0
    text = json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", "\\u007f")
    return text.encode(errors="replace").decode()


def entry(name: str, value: Any) -> list[str]:
    """A list of tables gets a line for each, and any other long list is wrapped."""
    line = f"{key(name)} = {inline(value)}"
    if not isinstance(value, list) or len(line) <= WIDTH:
        return [line]
    rows: list[str] = []
    for part in value:
        text = f"{inline(part)},"
        if rows and not isinstance(part, dict) and len(rows[-1]) + len(text) < WIDTH:
            rows[-1] += f" {text}"
        else:
            rows.append(f"    {text}")
    return [f"{key(name)} = [", *rows, "]"]


def comment(text: str) -> list[str]:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    lines = textwrap.wrap(printable, WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    return [f"# {line}" for line in lines]


def path_from(file: Path, target: Path) -> str:
    """How `file` refers to `target`."""
    whole, folder = target.parent.resolve() / target.name, file.parent.resolve()
    shares_a_folder = whole.parts[:2] == folder.parts[:2]  # else the two will not move together
    path = os.path.relpath(whole, folder) if shares_a_folder else str(whole)
    if "${" in path or not path.isprintable():
        raise InputError(f"{target}: a file cannot refer to a path with such a name. Rename it.")
    return f"./{path}" if path.startswith("~") else path


def compact(values: Mapping[str, Any], names: Sequence[str]) -> Any:
    """One value if all the names share it, and otherwise a short table of patterns."""
    texts = {name: inline(values[name]) for name in names if name in values}
    table: dict[str, Any] = {}
    for text, count in Counter(texts.values()).most_common():
        group = [name for name in texts if texts[name] == text]
        value = values[group[0]]
        if count == len(names) and not isinstance(value, list):
            return value
        is_rule = not table and len(texts) == len(names) and 2 * count >= len(names) and count > 1
        patterns = ["*"] if is_rule and "*" not in names else _cover(group, names)
        table |= dict.fromkeys(patterns, value)
    return table


def _cover(group: Sequence[str], names: Sequence[str]) -> list[str]:
    """Patterns and names that match each of the group once, and nothing else."""
    left, chosen = list(group), []
    while left:
        best, covered = left[0], [left[0]]
        for pattern in _patterns(left[0]):
            found = [name for name in names if fnmatchcase(name, pattern)]
            if len(found) > len(covered) and set(found) <= set(left) and pattern not in names:
                best, covered = pattern, found
        chosen.append(best)
        left = [name for name in left if name not in covered]
    return chosen


def _patterns(name: str) -> list[str]:
    words = [glob.escape(word) for word in name.split("_")]
    cuts = range(1, len(words))
    ends = [f"*_{'_'.join(words[cut:])}" for cut in cuts]
    starts = [f"{'_'.join(words[:cut])}_*" for cut in cuts]
    return [*ends, *starts, *(f"*_{word}_*" for word in words[1:-1])]
