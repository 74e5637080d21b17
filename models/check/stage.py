"""The policy file's terms and actions with no network between them, so no width need fit."""

from dataclasses import dataclass

import numpy as np

from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats, RobotState
from reflexarc.runtime.policy.action import ActionMap
from reflexarc.runtime.policy.observation import NO_HISTORY, bind_term, input_order, shaping
from reflexarc.runtime.policy.terms import Reader, Sources, Term


@dataclass(frozen=True)
class BoundTerm:
    settings: Term
    reader: Reader
    length: int  # of its history
    start: int  # of its values in a frame
    offset: Floats
    low: Floats
    high: Floats
    scale: Floats

    @property
    def name(self) -> str:
        return self.settings.term

    @property
    def labels(self) -> list[str]:
        return list(self.reader.labels)

    @property
    def size(self) -> int:
        return len(self.reader.labels)

    def shaped(self, raw: Floats) -> Floats:
        values: Floats = ((raw + self.offset) * self.scale).clip(self.low, self.high)
        return values


class Stage:
    """The robot must have the policy's joints. A term that cannot be bound raises `InputError`."""

    def __init__(self, robot: Robot, policy: Policy) -> None:
        self.robot, self.policy = robot, policy
        self.history = policy.observation.history or NO_HISTORY
        self.state, self.step = RobotState(robot), np.zeros(1)
        self.command = np.zeros(len(policy.commands))
        self.actions = ActionMap(policy, robot, self.state.position)
        readable = self.state, self.state.position, self.command, self.actions, self.step
        # An estimator is a network too, so whoever fills the state says what it would give.
        self.estimated_velocity = np.zeros(3) if policy.estimator else None
        sources = Sources(robot, policy, *readable, [], set(), self.estimated_velocity)
        self.terms: list[BoundTerm] = []
        for index, table in enumerate(policy.observation.terms):
            row = bind_term(table, index, self.history, sources)
            reader = row.reader or row.term.bind(sources)  # which says what sensor is missing
            shape = shaping(row.term, reader, index, policy.observation.clip)
            self.terms.append(BoundTerm(row.term, reader, row.steps, self.frame_size, *shape))
        sizes, lengths = [term.size for term in self.terms], [term.length for term in self.terms]
        self.order = input_order(sizes, lengths, self.history)

    @property
    def frame_size(self) -> int:
        return sum(term.size for term in self.terms)

    def read(self) -> Floats:
        """One frame, before offsets, clips and scales."""
        frame = np.zeros(self.frame_size)
        for term in self.terms:
            term.reader.write(frame[term.start : term.start + term.size])
        return frame
