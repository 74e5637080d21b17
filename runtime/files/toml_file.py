"""Reading a TOML file into validated tables, with errors that name the file, key and fix."""

import os
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import pydantic
from pydantic import AfterValidator, Field

from reflexarc.runtime.errors import InputError, suggest

MAX_FILE_BYTES = 1 << 20
_UNITS = {"s": "the second", "rad": "the radian"}  # often mistaken for smaller ones
_HUGE = 1e9  # beyond any robot, and far from where float arithmetic overflows


def _ordered(pair: list[float]) -> list[float]:
    if len(pair) != 2 or pair[0] > pair[1]:
        raise ValueError(f"write it as [low, high], not {pair}")
    return pair


Number = Annotated[float, Field(ge=-_HUGE, le=_HUGE)]
Positive = Annotated[float, Field(gt=0, le=_HUGE)]
NonNegative = Annotated[float, Field(ge=0, le=_HUGE)]
Range = Annotated[list[Number], AfterValidator(_ordered)]
STRICT = pydantic.ConfigDict(strict=True, allow_inf_nan=False)


class Table(pydantic.BaseModel):
    """A TOML table in which every key is known and no value is coerced."""

    model_config = pydantic.ConfigDict(**STRICT, frozen=True, defer_build=True)
    elsewhere: ClassVar[str] = ""  # where a key that is not this table's may belong

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                hint = f"{suggest(key, cls.model_fields)} {cls.elsewhere}".rstrip()
                raise ValueError(f"unknown key '{key}'. {hint}")
        return table

    @classmethod
    def parse(cls, table: object, key: str = "") -> Self:
        with under_key(key):
            return cls.model_validate(table)


@contextmanager
def under_key(key: str) -> Iterator[None]:
    """Turn a validation failure into an `InputError` that starts with the key's full name."""
    try:
        yield
    except pydantic.ValidationError as error:
        raise InputError("\n  ".join(_describe(key, e) for e in error.errors()[:8])) from None


@contextmanager
def in_file(path: Path) -> Iterator[None]:
    """Put the file's name before any `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _describe(key: str, error: Mapping[str, Any]) -> str:
    for part in error["loc"]:
        key += f"[{part}]" if isinstance(part, int) else f".{part}"
    if error["type"] == "missing":
        problem = "is missing. Add it."
    elif error["type"] == "value_error":
        problem = str(error["ctx"]["error"])
    elif error["type"] in ("model_type", "dict_type"):
        problem = f"should be a table, not {error['input']!r:.60}"
    else:
        wanted = re.sub(r"^(Input|List|String) | after validation.*", "", error["msg"])
        wanted = wanted.replace("a valid ", "a ").replace("a integer", "a whole number")
        problem = f"{wanted}, not {error['input']!r:.60}"
        unit = _UNITS.get(key.rpartition("_")[2])
        if unit and error["type"].startswith("less_than"):
            problem += f". The unit is {unit}."
    return f"{key.lstrip('.')}: {problem}" if key else problem


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {limit >> 20} MB. Check the path.")
    return data


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """UTF-8, with or without a byte order mark, and with any line ends."""
    data = read_bytes(path, limit)
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}: line {line} is not UTF-8 text. Save the file with the encoding UTF-8 "
            '(in Excel, as "CSV UTF-8"), or check the path.'
        ) from None
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Check the path, or save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_toml(text: str, newest_format: int) -> dict[str, Any]:
    """The file's tables, less its `format` key."""
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        where = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(where[1]) - 1].strip() if where else ""
        pasted = re.search("[\u00a0\u2018\u2019\u201c\u201d\u2212]", line)
        hint = f"\n  Retype its {unicodedata.name(pasted[0]).lower()}." if pasted else ""
        raise InputError(f"not valid TOML: {error}\n  {line:.100}{hint}".rstrip()) from None
    except (RecursionError, ValueError):
        raise InputError("not valid TOML: a value is too long or nested too deeply") from None
    version = tables.pop("format", None)
    if type(version) is not int or version < 1:
        raise InputError(f"format: put `format = {newest_format}` on the first line")
    if version > newest_format:
        raise InputError(
            f"format: this release reads up to {newest_format}, not {version}. Upgrade reflexarc."
        )
    return tables


def expand(text: str, key: str) -> str:
    """Replace each ${VARIABLE} from the environment."""

    def value(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise InputError(f"{key}: uses ${{{match[1]}}}, which is not set. Export it first.")
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", value, text)


def resolve_path(text: str, beside: Path, key: str) -> Path:
    """A path as written in the file `beside`: relative to that file, with variables."""
    if "\0" in text:
        raise InputError(f"{key}: a path cannot hold a NUL character")
    # A variable's value was typed in a shell, so a relative one starts from the working folder.
    base = Path.cwd() if text.startswith("${") else beside.parent
    return base / os.path.expanduser(expand(text, key))  # noqa: PTH111 (Path's raises on ~typo)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal into an `InputError` that names the file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another place.") from None


def write_atomically(path: Path, data: bytes) -> None:
    """A link stays a link. A command's products go through `outputs.write_output`."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    with writing(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
