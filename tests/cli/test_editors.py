import os
import subprocess
import sys
import tomllib
from pathlib import Path

import jsonschema
import pytest

from reflexarc.models.schemas import policy_schema, robot_schema

from support import REMOVE, ROOT

SCHEMAS = {"robot": robot_schema, "policy": policy_schema}


def errors(path):
    schema = SCHEMAS[path.stem.partition("-")[0]]()
    jsonschema.Draft7Validator.check_schema(schema)
    found = jsonschema.Draft7Validator(schema).iter_errors(tomllib.loads(path.read_text()))
    return [error.message for error in found]


def test_every_example_suits_its_schema():
    paths = [path for name in SCHEMAS for path in ROOT.glob(f"examples/*/{name}*.toml")]
    assert len(paths) > 15
    assert {path: found for path in paths if (found := errors(path))} == {}


@pytest.mark.parametrize(
    ("robot", "policy", "words"),
    [
        ({"joints.elbow.max_torque": 3}, {}, "'max_torque' was unexpected"),
        ({"safety.stop": "brake"}, {}, "is not one of"),
        ({"format": REMOVE}, {}, "'format' is a required"),
        ({}, {"gains.kp": "stiff"}, "'stiff'"),
        ({}, {"observation.terms": [{"term": "joint_position"}]}, "'minus_default' is a required"),
    ],
)
def test_a_schema_catches_a_slip(arm, robot, policy, words):
    (message,) = errors(arm.edit(robot, policy).robot) + errors(arm.policy)
    assert words in message


def test_bash_completes_commands_and_choices():
    script = """
        eval "$(reflexarc completion bash)"
        for line in "reflexarc doc" "reflexarc run a b --on w"; do
            COMP_WORDS=($line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); COMPREPLY=()
            _reflexarc_completion reflexarc; echo "${COMPREPLY[@]}"
        done
    """
    settings = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=settings, capture_output=True, text=True)
    assert done.stdout.split() == ["doctor", "wire"]
