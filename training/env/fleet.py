"""Many robots, each in an episode of its own, on one clock."""

import math
from typing import Any, NamedTuple

import numpy as np

from reflexarc.hil.gate.arena import COMMAND_S, PUSH_WINDOW
from reflexarc.hil.gate.chance import Chance
from reflexarc.runtime import rotations
from reflexarc.runtime.clock import VirtualClock, to_ns
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.timing.rates import rates_for
from reflexarc.training.env.bodies import Bodies, Indices
from reflexarc.training.env.devices import Devices
from reflexarc.training.env.motion import Motion, numbers
from reflexarc.training.env.ranges import Pin, Ranges
from reflexarc.training.env.recorded import Start
from reflexarc.training.env.scorecard import Scorecard
from reflexarc.training.env.seat import Seat
from reflexarc.training.env.setup import Setup

_AT_REST = 0.1  # of the commands: drawn evenly, "stand still" would never come


class Episode(NamedTuple):
    commands: Floats  # a row for each leg
    push_step: int
    push_m_s: Floats
    pin: Pin | None
    is_recorded: bool


class Fleet:
    def __init__(self, setup: Setup, bodies: Bodies, count: int) -> None:
        self.setup, self.bodies, arena, twin = setup, bodies, setup.arena, setup.nominal
        self._rates = rates = rates_for(arena.robot, arena.policy)
        self._lag_slots, self._held_ns = divmod(
            to_ns(arena.policy.timing.delay_s or 0), rates.bus_ns
        )
        self.seats = [Seat(arena.robot, arena.policy, rates) for _ in range(count)]
        self._states, self.all = [seat.harness.state for seat in self.seats], np.arange(count)
        self._devices = Devices(self.seats[0].harness, twin, bodies, count)
        self.ranges = Ranges(arena, setup.randomize)
        height_m = setup.start.qpos[twin.base_places][2] if twin.floats else None
        self._scorecard = Scorecard(arena, count, height_m)
        self.episodes: dict[int, Episode] = {}
        self._most_steps = round(arena.duration_s * arena.policy.rate_hz)
        self._steps, self._limited = np.zeros(count, int), np.zeros(count)
        self._last_steps = np.zeros(count, int)
        self.action_size = len(arena.policy.actions)
        self._actions = np.zeros((2, count, self.action_size))  # newest first
        self._commands = np.zeros((count, len(arena.commands)))
        self.observations = np.zeros((count, self.seats[0].harness.observation.size), np.float32)
        self._slot = 0

    def reset(self, random: np.random.Generator, start: Start | None = None) -> None:
        self._devices.random = self._random = random
        self._slot = 0
        self.begin(self.all, start)

    def begin(self, robots: Indices, start: Start | None = None) -> None:
        for index in robots.tolist():
            self._begin(index, start)
        self.bodies.sense(robots, with_forces=True)
        self._devices.note_torque(robots)
        self._observe(robots)

    def stagger(self) -> None:
        """Cut the present episodes short, each elsewhere, so that later ones do not keep step."""
        self._last_steps[:] = 1 + self.all * self._most_steps // len(self.all)

    def step(self, actions: Any) -> tuple[Floats, Any, Any, Motion]:
        """The rewards, who has failed, whose time is up, and what the rewards were for."""
        actions = numbers(actions, self._actions[0].shape, "the action")
        self._actions[:] = actions, self._actions[0].copy()
        for seat, action in zip(self.seats, actions, strict=True):
            seat.harness.apply(action)
            seat.playback.push(self._slot + self._lag_slots, None)
        for tick in range(self._rates.slots_per_step):
            if tick:  # the limits act on each tick's own state
                self._devices.note_torque(self.all)
                self._devices.read_joints(self.all, self._states, self._now_ns)
            self._tick()
        self._steps += 1
        self._limited[:] = np.array([s.limiter.acted for s in self.seats]).astype(bool).mean(axis=1)
        self._devices.note_torque(self.all)
        self._push()
        self.bodies.sense(self.all, self._devices.with_forces)
        motion = self.motion()
        rewards = numbers(self.setup.reward(motion), self._steps.shape, "the reward")
        requests = np.array([seat.requested.values for seat in self.seats])
        failed = self._scorecard.add(motion, requests, rewards) | self.bodies.have_diverged()
        self._observe(self.all)
        return rewards, failed, (self._steps >= self._last_steps) & ~failed, motion

    def end(self, index: int, failed: bool) -> dict[str, Any]:
        result, episode = self._scorecard.result(index, failed), self.episodes[index]
        is_whole = failed or result["steps"] == self._most_steps
        if episode.pin and is_whole:
            self.ranges.learn(episode.pin, result["passed"])
        return result | {"recorded": episode.is_recorded, "whole": is_whole}

    def motion(self) -> Motion:
        twin, arena, count = self.setup.nominal, self.setup.arena, len(self.seats)
        qpos, qvel = self.bodies["qpos"], self.bodies["qvel"]
        pose: Any = qpos[:, twin.base_places].T if twin.floats else np.eye(7)[:, [3] * count]
        moving: Any = qvel[:, twin.base_dofs].T if twin.floats else np.zeros((6, count))
        names = [bounds.name for bounds in arena.policy.commands]
        return Motion(
            arena.robot,
            arena.policy,
            time_s=self._steps / arena.policy.rate_hz,
            command=dict(zip(names, self._commands.T.copy(), strict=True)),
            velocity=np.transpose(rotations.rotate(rotations.inverse(pose[3:]), moving[:3])),
            angular_velocity=moving[3:].T.copy(),
            gravity=np.transpose(rotations.gravity(pose[3:])),
            height_m=pose[2].copy(),
            joint_position=qpos[:, twin.position_index],
            joint_velocity=qvel[:, twin.velocity_index],
            torque=self._devices.torque.copy(),
            action=self._actions[0].copy(),
            previous_action=self._actions[1].copy(),
            limited=self._limited.copy(),
            body_position=lambda name: self.bodies["xpos"][:, twin.model.body(name).id].copy(),
        )

    @property
    def _now_ns(self) -> int:
        return self._slot * self._rates.bus_ns

    def _begin(self, index: int, start: Start | None) -> None:
        setup, random, arena = self.setup, self._random, self.setup.arena
        ranges, pin = self.ranges.draw(random)
        if not start and setup.recorded and random.random() < setup.recorded_share:
            start, pin = setup.recorded[random.integers(len(setup.recorded))], None
            ranges = self.ranges.now()
        start, chance = start or setup.start, Chance(int(random.integers(1 << 32)), ranges)
        twin = arena.draw_twin(chance, VirtualClock())
        twin.qpos[:], twin.qvel[:] = start.qpos, start.qvel
        if twin.modelled:
            twin.modelled.restart()
        self._devices.place(index, twin, start.command, chance, start.timing)
        self.seats[index].begin(start.command)
        self._scorecard.clear(index)
        self._last_steps[index] = self._most_steps
        self._steps[index] = self._actions[:, index] = self._limited[index] = 0

        lows, highs = np.reshape(arena.commands, (-1, 2)).T
        commands = random.uniform(lows, highs, (math.ceil(arena.duration_s / COMMAND_S), len(lows)))
        rest = np.clip([bounds.rest for bounds in arena.policy.commands], lows, highs)
        commands[random.random(len(commands)) < _AT_REST] = rest
        push = (
            round(random.uniform(*PUSH_WINDOW) * self._most_steps),
            chance.level_vector("push_m_s"),
        )
        self.episodes[index] = Episode(commands, *push, pin, start.timing is not None)

    def _tick(self) -> None:
        slot, step_ns, now_ns = self._slot, self.setup.nominal.step_ns, self._now_ns
        commands = np.array([seat.tick(slot) for seat in self.seats])
        self._devices.send(commands, now_ns + self._held_ns)
        self._slot += 1
        for step in range(now_ns // step_ns, self._now_ns // step_ns):
            self._devices.step((step + 1) * step_ns)

    def _push(self) -> None:
        twin, steps = self.setup.nominal, self._steps.tolist()
        for index, episode in self.episodes.items():
            if episode.push_step == steps[index] and episode.push_m_s.any():
                self.bodies.push(index, twin.base_dofs, np.r_[episode.push_m_s, 0, 0, 0])

    def _observe(self, robots: Indices) -> None:
        self._devices.read_joints(robots, self._states, self._now_ns)
        self._devices.read_sensors(robots, self._states)
        steps, now_ns = self._steps.tolist(), self._now_ns
        for index in robots.tolist():
            harness, commands = self.seats[index].harness, self.episodes[index].commands
            leg = min(steps[index] * len(commands) // self._most_steps, len(commands) - 1)
            harness.command[...] = self._commands[index] = commands[leg]
            harness.time_ns[0] = now_ns
            if problem := harness.observe():
                raise InputError(problem.message)
            self.observations[index] = harness.observation
