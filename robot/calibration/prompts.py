"""Asking a person to do something to the robot, and watching them do it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from reflexarc.robot.calibration.readings import Readings
from reflexarc.runtime.files.calibration import Entry

Answer = Literal["done", "again", "skip", "quit"]


class Step(NamedTuple):
    """`text` says all. The rest is for a stand-in that cannot read."""

    kind: str  # low, high, turn, pose, or an attitude: upright, nose-down, left-down
    subject: str
    text: str
    pose: Mapping[str, float] = {}


class Person(Protocol):
    def tell(self, text: str) -> None: ...

    def ask(self, step: Step) -> None: ...

    def answer(self, live: str) -> Answer | None:
        """Called in every tick with what to show. It must not wait."""


class Measured(NamedTuple):
    entry: Entry
    warnings: list[str]


class StepAbortedError(Exception):
    """The person has answered something other than "done"."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer


class BadMeasurementError(Exception):
    """What was measured cannot be right. The text says why."""


class Prompter:
    def __init__(self, readings: Readings, person: Person) -> None:
        self.readings, self.person = readings, person

    def step(
        self,
        step: Step,
        names: Sequence[str],
        show: Callable[[], str],
        objection: Callable[[], str | None],
    ) -> None:
        """Returns once the person is done, `names` answer, and there is no objection."""
        self.person.ask(step)
        while True:
            self.readings.tick()
            unheard = (name for name in names if not self.readings.is_heard(name))
            silent = next((f"{name} does not answer." for name in unheard), None)
            live = show()
            if (answer := self.person.answer(silent or live)) is None:
                continue
            if answer != "done":
                raise StepAbortedError(answer)
            if not (why_not := silent or objection()):
                return
            self.person.tell(f"Not yet: {why_not}")
