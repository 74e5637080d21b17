import os
import subprocess
import sys

import pytest

STAGES = {"send": {"p50": 80, "p99": 150, "max": 900, "bins": [[100, 500], [1000, 1]]}}


@pytest.mark.parametrize(
    ("encoding", "columns", "bar"), [("utf-8", 80, "██"), ("ascii", 80, "@@"), ("utf-8", 45, "900")]
)
def test_the_stage_table_suits_the_terminal(encoding, columns, bar):
    printed = subprocess.check_output(
        [sys.executable, "-c", f"from reflexarc.cli.output import *; print_stages({STAGES})"],
        env=os.environ | {"PYTHONIOENCODING": encoding, "COLUMNS": str(columns)},
        encoding=encoding,
    )
    (row,) = [line for line in printed.splitlines() if "send" in line]
    assert row.split()[:4] == ["send", "80", "150", "900"]
    assert bar in row
    assert len(row) <= columns


def test_the_help_lists_every_command_once_and_explains_every_option():
    from reflexarc.cli import contents, main

    listed = [name for section in contents.SECTIONS.values() for name in section]
    assert sorted(listed) == sorted(main.reflexarc.commands)
    commands = list(main.reflexarc.commands.values())
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        bare = [p.name for p in command.params if p.param_type_name == "option" and not p.help]
        assert bare == [], command.name
