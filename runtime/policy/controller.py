"""Policies as a controller: one at a time, or two while one hands over to the next."""

from reflexarc.runtime.clock import Clock, to_ns
from reflexarc.runtime.controller import Controller, ControlTick, LoopContext, Origin
from reflexarc.runtime.core.modes import Mode
from reflexarc.runtime.files.command import Values
from reflexarc.runtime.hal import JointCommand, Problem
from reflexarc.runtime.policy.blend import Blend
from reflexarc.runtime.policy.policy_set import PolicySet
from reflexarc.runtime.policy.runner import PolicyRunner


class PolicyController(Controller):
    """Both policies run during a handover, since a robot that balances cannot wait for either."""

    def __init__(self, policies: PolicySet) -> None:
        super().__init__(policies.robot, policies.state, policies.policies, policies.sensors_used)
        self.policies = policies
        self.share = 1.0  # of the chosen policy, in the command
        self._has_started = False  # since the robot was last armed
        self._outgoing: PolicyRunner | None = None
        self._blend_from_ns: int | None = None
        count = len(self.robot.joints)
        self._blend, self._old, self._new = Blend(count), JointCommand(count), JointCommand(count)

    def measure_step_ns(self, clock: Clock) -> int:
        times_ns = sorted(each.measure_ns(clock) for each in self.policies.pipelines.values())
        return sum(times_ns[-2:])  # two run during a switch

    def attach(self, context: LoopContext) -> None:
        pipelines = self.policies.pipelines
        self.runners = {name: PolicyRunner(each, context) for name, each in pipelines.items()}
        self.chosen = next(iter(self.runners.values()))

    @property
    def can_be_saved(self) -> bool:
        """One policy plays, and no inference is under way."""
        return self.is_on and not self.is_blending and not self.chosen.is_waiting

    def set_commands(self, commands: dict[str, Values], expires: bool, age_ns: int = 0) -> None:
        """The operator's, for each policy by its name."""
        for name, values in commands.items():
            self.runners[name].input.set_command(values, expires, age_ns)

    def is_due(self, slot: int) -> bool:
        return slot >= self.chosen.next_step_slot or (
            self._outgoing is not None and slot >= self._outgoing.next_step_slot
        )

    def step(self, tick: ControlTick) -> Problem | None:
        if not self.is_on:
            self.begin(tick.slot, tick.lag_slots)
        if tick.mode is Mode.RUNNING and not self._has_started:
            self._has_started = True
            for runner in self.runners.values():
                runner.input.forget_old_values()
        if self.share == 1:
            self._end_handover()
        problem = self._outgoing.step(tick) if self._outgoing else None
        problem = problem or self.chosen.step(tick)
        self.has_stepped = self.chosen.observed
        return problem

    def begin(self, slot: int, lag_slots: int) -> None:
        self.is_on = True
        self.chosen.begin(slot, lag_slots)

    def write(self, now_ns: int, command: JointCommand) -> Origin | None:
        if self._outgoing is None:
            return self.chosen.actions.write(command)
        self._outgoing.actions.write(self._old)
        if self._blend_from_ns is None:  # the blend begins with the new policy's first action
            self._new.values[...] = self._old.values
        origin = self.chosen.actions.write(self._new)
        if self._blend_from_ns is None and origin:
            self._blend_from_ns = now_ns
        if self._blend_from_ns is not None:
            blend_ns = to_ns(self.chosen.pipeline.policy.start.blend_s)
            x = min((now_ns - self._blend_from_ns) / blend_ns, 1.0) if blend_ns else 1.0
            self.share = x * x * (3 - 2 * x)
        self._blend.mix(self._old, self._new, self.share, command)
        return origin

    def rest(self) -> None:
        super().rest()
        self._has_started = False
        self.chosen.rest()
        self._end_handover()

    def switch(self, name: str, slot: int, lag_slots: int, requested: JointCommand) -> None:
        before, self.chosen = self.chosen, self.runners[name]
        if self.is_on:
            self._outgoing, self._blend_from_ns = before, None
            self.is_blending, self.share = True, 0.0
            self._old.values[...] = requested.values
            self.begin(slot + 1, lag_slots)  # this tick was not laid out for a step of its own

    def _end_handover(self) -> None:
        if self._outgoing:
            self._outgoing.rest()
            self._outgoing, self.is_blending, self.share = None, False, 1.0


def runners_of(controller: Controller) -> list[PolicyRunner]:
    """None, if it is of another kind."""
    return list(controller.runners.values()) if isinstance(controller, PolicyController) else []
