"""From the policy's actions to the request of each tick: held back for the delay, and blended."""

import itertools
import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from reflexarc.runtime.controller import Origin
from reflexarc.runtime.hal import Floats, JointCommand
from reflexarc.runtime.policy.policy_io import PolicyIO

_GAINS = slice(2, 4)  # rows of a command


def fill(array: Floats, values: Iterator[float]) -> None:
    array.flat[:] = list(itertools.islice(values, array.size))


class ActionQueue:
    def __init__(self, policy_io: PolicyIO, slots_per_step: int) -> None:
        policy, self._request = policy_io.policy, policy_io.request.values
        self.slots_per_step, self._interpolates = slots_per_step, policy.timing.interpolate
        self.slot = 0  # the present one
        depth = math.ceil((policy.timing.delay_s or 0) * policy.rate_hz) + 4
        self._buffers = itertools.cycle(np.zeros((depth, *self._request.shape)))
        self._queue: deque[tuple[int, Floats, Origin | None]] = deque(maxlen=depth)
        self._goal, self._change = np.zeros((2, *self._request.shape))
        self._goal_slot = -1  # in which a blend ends

    def clear(self) -> None:
        self._queue.clear()
        self._goal_slot = -1

    def push(self, due_slot: int, origin: Origin | None) -> None:
        """Keep the policy's present request until that slot."""
        buffer = next(self._buffers)
        buffer[...] = self._request
        self._queue.append((due_slot, buffer, origin))

    def save(self) -> list[float]:
        """Always as many numbers. Origins serve only to measure latency, and are left out."""
        saved = [self._goal_slot, *self._goal.ravel().tolist(), *self._change.ravel().tolist()]
        for due_slot, values, _ in self._queue:
            saved += [due_slot, *values.ravel().tolist()]
        unused = (self._queue.maxlen or 0) - len(self._queue)
        return saved + [-1.0] * (unused * (1 + self._request.size))

    def load(self, saved: Iterator[float]) -> None:
        self._goal_slot = int(next(saved))
        fill(self._goal, saved)
        fill(self._change, saved)
        while (due_slot := int(next(saved, -1))) >= 0:
            fill(buffer := next(self._buffers), saved)
            self._queue.append((due_slot, buffer, None))

    def write(self, out: JointCommand) -> Origin | None:
        """`out` holds the last tick's request, which stands until an action is due. Returns the
        origin of a result whose first action this is.
        """
        queue, slot, values, origin = self._queue, self.slot, None, None
        while queue and queue[0][0] <= slot:
            due_slot, values, origin = queue.popleft()
        if values is not None and not self._interpolates:
            out.values[...] = values
            return origin
        if values is not None:
            self._goal[...] = values
            self._goal_slot = max(due_slot + self.slots_per_step - 1, slot)
            np.subtract(values, out.values, out=self._change)
            self._change /= self._goal_slot - slot + 1
            self._change[_GAINS] = 0
        if self._goal_slot >= 0:
            np.multiply(self._change, min(slot - self._goal_slot, 0), out=out.values)
            out.values += self._goal
        return origin
