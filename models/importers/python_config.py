"""A legged_gym configuration, read as data. Its classes are parsed, and nothing in it runs."""

import ast
import itertools
import operator
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reflexarc.models.importers.node import Node, Unread
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.toml_file import read_text

_MAX_FILES = 200
_MAX_ANCESTORS = 20
_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def read_config(path: Path) -> Node:
    """The file's environment class, with what it inherits from files under the same envs/."""
    classes = _classes(path)
    parents = {base for node in classes.values() for base in _bases(node)}
    names = [name for name in classes if name not in parents and "Cfg" in name]
    names = [name for name in names if not name.upper().endswith("PPO")]
    if len(names) != 1:
        raise InputError(
            f"{path} has {' and '.join(names) or 'no class named ...Cfg'}. A legged_gym "
            "configuration with one environment class is needed."
        )
    root = next((p for p in path.resolve().parents[:3] if p.name == "envs"), None)
    others = root.rglob("*_config.py") if root else path.parent.glob("*_config.py")
    line = [classes[names[0]]]
    for other in itertools.islice(others, _MAX_FILES):
        try:
            classes = _classes(other) | classes
        except InputError:
            continue
    while (bases := _bases(line[0])) and bases[0] in classes and len(line) < _MAX_ANCESTORS:
        line.insert(0, classes[bases[0]])
    settings: dict[str, Any] = {}
    for node in line:
        settings = _settings(node, settings)
    return Node(settings, str(path))


def _classes(path: Path) -> dict[str, ast.ClassDef]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(read_text(path))
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise InputError(f"{path}: not valid Python: {error}. Correct it.") from None
    return {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}


def _bases(node: ast.ClassDef) -> list[str]:
    return [base.id for base in node.bases if isinstance(base, ast.Name)]


def _settings(node: ast.ClassDef, inherited: Any) -> dict[str, Any]:
    settings = dict(inherited) if isinstance(inherited, dict) else {}
    for line in node.body:
        if isinstance(line, ast.ClassDef):
            settings[line.name] = _settings(line, settings.get(line.name))
        elif isinstance(line, ast.Assign | ast.AnnAssign) and line.value:
            try:
                value = _value(line.value, settings)
            except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError):
                value = Unread(f"computed in line {line.lineno}")
            for target in line.targets if isinstance(line, ast.Assign) else [line.target]:
                if isinstance(target, ast.Name):
                    settings[target.id] = value
    return settings


def _value(node: Any, known: dict[str, Any]) -> Any:
    """Literals, and arithmetic on numbers."""
    match node:
        case ast.Name(name):
            return float(known[name])
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](float(_value(left, known)), float(_value(right, known)))
        case ast.UnaryOp(ast.USub(), operand):
            return -float(_value(operand, known))
        case ast.List(parts) | ast.Tuple(parts):
            return [_value(part, known) for part in parts]
        case ast.Dict(keys, values):
            pairs = zip(keys, values, strict=True)
            return {str(_value(key, known)): _value(value, known) for key, value in pairs}
    return ast.literal_eval(node)
