"""The observation vocabulary of legged_gym, which rl_sar shares."""

from collections.abc import Mapping, Sequence
from typing import Any

from reflexarc.models.importers.draft import RELATIVE_POSITION, Draft, Term

TERMS: dict[str, Term] = {
    "lin_vel": {"term": "linear_velocity"},
    "ang_vel": {"term": "angular_velocity"},
    "gravity": {"term": "gravity"},
    "commands": {"term": "command"},
    "dof_pos": RELATIVE_POSITION,
    "dof_vel": {"term": "joint_velocity"},
    "actions": {"term": "previous_action"},
}
_ALIASES = {"gravity_vec": "gravity", "ang_vel_body": "ang_vel", "ang_vel_world": "ang_vel"}


def add_terms(
    draft: Draft, names: Sequence[str], scales: Mapping[str, Any], more: Mapping[str, Term]
) -> None:
    """`scales` has None for a scale that should be known and is not. `more` are further terms."""
    for name in names:
        usual = _ALIASES.get(name, name)
        term = more.get(usual, TERMS.get(usual))
        if usual in ("dof_pos", "dof_vel") and term:
            term = term | {"joints": list(draft.driven)}
        if usual in scales and scales[usual] is None and term:
            draft.add_term(name, None, proposal=term | {"scale": "SCALE"})
        else:
            draft.add_term(name, term, {"scale": scales.get(usual)})
