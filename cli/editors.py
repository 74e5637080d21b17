"""`reflexarc schema` and `reflexarc completion`: help from the editor and from the shell."""

import json

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("file", type=click.Choice(["robot", "policy"]))
def schema(file: str) -> None:
    """Print the JSON Schema of the robot file or the policy file.

    \b
    For an editor that uses Taplo, save it and name it on the file's first line:
      reflexarc schema robot > robot.schema.json
      #:schema robot.schema.json
    """
    from reflexarc.models.schemas import policy_schema, robot_schema

    click.echo(json.dumps(robot_schema() if file == "robot" else policy_schema(), indent=1))


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print what lets SHELL complete reflexarc's commands and options.

    \b
      eval "$(reflexarc completion bash)"     in ~/.bashrc, and likewise for zsh
      reflexarc completion fish | source      in ~/.config/fish/config.fish
    """
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(context.find_root().command, {}, "reflexarc", "_REFLEXARC_COMPLETE").source())
