"""From a source and the answers so far to a draft, with the questions that are still open."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from reflexarc.models.importers import gaps, unsupported
from reflexarc.models.importers.answers import Answers
from reflexarc.models.importers.draft import Draft
from reflexarc.models.importers.formats import (
    bare,
    env_yaml,
    holosoma,
    io_descriptors,
    legged_gym,
    mjlab,
    playground,
    rl_sar,
    unitree,
)
from reflexarc.models.importers.sources import Source
from reflexarc.runtime.errors import InputError, suggest
from reflexarc.runtime.files.names import refuse_repeats
from reflexarc.runtime.files.robot import Robot


class Format(NamedTuple):
    read: Callable[[Draft, Source], None]
    presets: Collection[str] = ()


FORMATS = {
    "isaac_lab": Format(lambda d, s: env_yaml.read(d, s["env"], s["agent"])),
    "isaac_lab_descriptors": Format(
        lambda d, s: io_descriptors.read(d, s["descriptors"], s["env"], s["agent"])
    ),
    "mjlab": Format(lambda d, s: mjlab.read(d, s["env"], s["agent"])),
    "holosoma": Format(lambda d, s: holosoma.read(d), holosoma.PRESETS),
    "unitree": Format(
        lambda d, s: unitree.read(d, s["unitree"], s["env"], s["agent"]), unitree.PRESETS
    ),
    "rl_sar": Format(lambda d, s: rl_sar.read(d, s["rl_sar"], s["base"])),
    "unitree_rl_gym": Format(
        lambda d, s: legged_gym.read_deploy_file(d, s["gym_deploy"]), legged_gym.LAYOUTS
    ),
    "legged_gym": Format(
        lambda d, s: legged_gym.read_config(d, s["gym_config"]), legged_gym.LAYOUTS
    ),
    "playground": Format(lambda d, s: playground.read(d), playground.TASKS),
    "bare": Format(lambda d, s: bare.read(d), (*legged_gym.LAYOUTS, *playground.TASKS)),
}
_BY_KIND = {"gym_deploy": "unitree_rl_gym", "gym_config": "legged_gym"}


def read_source(source: Source, robot: Robot, answers: Answers) -> Draft:
    unsupported.refuse_model(source.model)
    name = _format_of(source, answers)
    _check_options(name, robot, answers)
    draft = Draft(name, robot, source.model, answers, notes=list(source.notes))
    FORMATS[name].read(draft, source)
    gaps.apply_answers(draft)
    gaps.ask_for_the_rest(draft)
    return draft


def _format_of(source: Source, answers: Answers) -> str:
    metadata = source.model.metadata
    if source.kind not in (None, "env", "descriptors"):
        return _BY_KIND.get(source.kind or "", source.kind or "")
    if source["descriptors"]:
        return "isaac_lab_descriptors"
    if "observation_names" in metadata or env_yaml.is_mjlab(source["env"]):
        return "mjlab"
    if source["env"]:
        return "isaac_lab"
    if "dof_names" in metadata and "kp" in metadata:
        return "holosoma"
    if answers.preset in legged_gym.LAYOUTS:
        return "legged_gym"
    is_stock = not answers.layout and playground.tasks_of(source.model)
    return "playground" if answers.preset in playground.TASKS or is_stock else "bare"


def _check_options(name: str, robot: Robot, answers: Answers) -> None:
    presets = FORMATS[name].presets
    if answers.preset is not None and answers.preset not in presets:
        hint = suggest(answers.preset, presets) if presets else "Leave it out."
        raise InputError(f"--preset: the format {name} has no '{answers.preset}'. {hint}")
    refuse_repeats(answers.joints or [], "--joints")
    for joint in answers.joints or []:
        if joint not in robot.joints:
            hint = suggest(joint, robot.joints)
            raise InputError(f"--joints: {robot.path} has no joint '{joint}'. {hint}")
