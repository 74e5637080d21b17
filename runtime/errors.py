"""Every error that reflexarc raises on purpose. Each message names the cause and the fix."""

import difflib
import importlib.util
import shlex
from collections.abc import Iterable, Iterator

NOT_IN_A_RELEASE = (
    "this belongs on your laptop: a robot's release has no twin (--on sim, --on wire) "
    "and no offline tools."
)


class ReflexarcError(Exception):
    """The root of them all."""

    exit_status = 1


class InputError(ReflexarcError):
    """A file, an option or an argument is wrong."""

    exit_status = 2


class NotInstalledError(InputError):
    """A command needs something that this installation lacks."""


class DeviceError(ReflexarcError):
    """A port, a bus or a helper process cannot be used."""


class RefusedError(ReflexarcError):
    """An operator's order is not allowed now."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The sentence that helps with a mistyped name."""
    names = list(choices)
    if close := difflib.get_close_matches(word, names, n=1, cutoff=0.7):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."


def require_extra(extra: str, *modules: str) -> None:
    """The command names the packages, so that it works however reflexarc itself was installed."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            if not (packages := shlex.join(_packages_of(extra))):  # a release declares no extras
                raise NotInstalledError(NOT_IN_A_RELEASE)
            pip = "pip" if importlib.util.find_spec("pip") else "uv pip"
            raise NotInstalledError(
                f"this needs the extra reflexarc[{extra}]. Run: {pip} install {packages}"
            )


def _packages_of(extra: str) -> Iterator[str]:
    from importlib.metadata import requires

    for line in requires("reflexarc") or ():
        package, _, marker = (part.strip() for part in line.partition(";"))
        if f'extra == "{extra}"' not in marker:
            continue
        if package.startswith("reflexarc["):
            yield from _packages_of(package.removeprefix("reflexarc[").rstrip("]"))
        else:
            yield package
