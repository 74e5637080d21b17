"""What the commands that write a new file for the user to edit have in common."""

import textwrap
from collections.abc import Callable, Iterable

import click

from reflexarc.cli.options import Command, file

force = click.option("--force", is_flag=True, help="Replace the file if it exists.")


def output(default: str) -> Callable[[Command], Command]:
    return file("-o", "--output", default=default, show_default=True, help="The file to write.")


def wrapped(text: str, first: str = "", rest: str = "") -> str:
    """Names and options stay whole, so that they can be copied."""
    wrapper = textwrap.TextWrapper(100, first, rest, break_long_words=False, break_on_hyphens=False)
    head, *others = text.split("\n")
    lines = wrapper.wrap(head)
    wrapper.initial_indent = rest
    return "\n".join([*lines, *map(wrapper.fill, others)])


def print_remarks(label: str, remarks: Iterable[str]) -> None:
    for remark in remarks:
        click.echo(wrapped(remark, f"{label}: ", "  "))
