"""A model with nothing beside it. Only its widths are known."""

from reflexarc.models.importers.draft import Draft
from reflexarc.models.importers.formats import legged_gym


def read(draft: Draft) -> None:
    own, outputs = list(draft.robot.joints), draft.model.widths[1]
    why = f"The network gives {outputs} actions. This is the robot file's order:"
    draft.joints = draft.ask_joints(why, own[:outputs])
    draft.driven = list(draft.joints)
    add_given_layout(draft)


def add_given_layout(draft: Draft) -> None:
    if draft.answers.layout:
        legged_gym.add_layout(draft, {})
        draft.notes.append("The terms of --layout are not scaled, unless --term gives a scale.")
