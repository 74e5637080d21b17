"""A user's Python file with a `reward`, a `teacher` to imitate first, or both."""

import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.toml_file import read_text
from reflexarc.runtime.hal import Floats
from reflexarc.training.env.motion import Motion, Reward

Teacher = Callable[[Motion], Floats]  # a row of actions for each robot


class Task(NamedTuple):
    reward: Reward | None = None
    teacher: Teacher | None = None


def load_task(path: Path) -> Task:
    """Runs the file."""
    module, text = ModuleType(__name__), read_text(path)
    module.__file__ = str(path)
    _with_line_numbers(path, lambda: exec(compile(text, path, "exec"), vars(module)))()
    found = {name: getattr(module, name) for name in Task._fields if hasattr(module, name)}
    if not found or not all(map(callable, found.values())):
        raise InputError(f"{path}: define a function `reward(motion)`, `teacher(motion)` or both")
    return Task(**{name: _with_line_numbers(path, function) for name, function in found.items()})


def _with_line_numbers(path: Path, function: Callable[..., Any]) -> Callable[..., Any]:
    """An error in the user's code names its line."""

    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(path)]
            where = f", line {lines[-1]}" if lines else ""
            raise InputError(f"{path}{where}: {type(error).__name__}: {error}") from None

    return call
