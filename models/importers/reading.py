"""From a source and the answers so far to a draft, with the questions that are still open."""

from collections.abc import Callable, Collection

from reflexarc.models.importers import questions, unsupported
from reflexarc.models.importers.answers import Answers
from reflexarc.models.importers.draft import Draft
from reflexarc.models.importers.formats import (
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

_PRESETS: dict[str, Collection[str]] = {  # by format
    "holosoma": holosoma.PRESETS,
    "unitree": unitree.PRESETS,
    "unitree_rl_gym": legged_gym.LAYOUTS,
    "legged_gym": legged_gym.LAYOUTS,
    "playground": playground.TASKS,
    "bare": (*legged_gym.LAYOUTS, *playground.TASKS),
}


def read_source(source: Source, robot: Robot, answers: Answers) -> Draft:
    unsupported.refuse_model(source.model)
    name = _format_of(source, answers)
    _check_options(name, robot, answers)
    draft = Draft(name, robot, source.model, answers, notes=list(source.notes))
    env, agent, descriptors = source["env"], source["agent"], source["descriptors"]
    readers: dict[str, Callable[[], None]] = {
        "isaac_lab": lambda: env_yaml.read(draft, env, agent),
        "isaac_lab_descriptors": lambda: io_descriptors.read(draft, descriptors, env, agent),
        "mjlab": lambda: mjlab.read(draft, env, agent),
        "holosoma": lambda: holosoma.read(draft),
        "unitree": lambda: unitree.read(draft, source[name], env, agent),
        "rl_sar": lambda: rl_sar.read(draft, source[name], source["base"]),
        "unitree_rl_gym": lambda: legged_gym.read_deploy_file(draft, source[name]),
        "legged_gym": lambda: legged_gym.read_config(draft, source[name]),
        "playground": lambda: playground.read(draft),
        "bare": lambda: legged_gym.read_bare_model(draft),
    }
    readers[name]()
    questions.apply_answers(draft)
    questions.ask_open_questions(draft)
    return draft


def _format_of(source: Source, answers: Answers) -> str:
    metadata = source.model.metadata
    if source.kind and source.kind not in ("env", "descriptors"):
        return source.kind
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
    presets = _PRESETS.get(name, ())
    if answers.preset is not None and answers.preset not in presets:
        hint = suggest(answers.preset, presets) if presets else "Leave it out."
        raise InputError(f"--preset: the format {name} has no '{answers.preset}'. {hint}")
    refuse_repeats(answers.joints or [], "--joints")
    for joint in answers.joints or []:
        if joint not in robot.joints:
            hint = suggest(joint, robot.joints)
            raise InputError(f"--joints: {robot.path} has no joint '{joint}'. {hint}")
