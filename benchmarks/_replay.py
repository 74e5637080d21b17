"""A robot that costs nothing to read: it repeats the states of a walk on the twin."""

import time

import numpy as np

from reflexarc.hil.run import run
from reflexarc.robot.options import Options
from reflexarc.robot.world import World, real_clock
from reflexarc.runtime.hal import Backend, DriveOrder
from reflexarc.runtime.policy.pipeline import Pipeline

COMMAND = [0.5, 0, 0]


def record_walk(robot, policy, seconds):
    """The joints and the sensors, as the policy saw them in each step."""
    pipeline, states = Pipeline(robot, policy), []

    def keep():
        sensors = {name: values.copy() for name, values in pipeline.state.sensors.items()}
        states.append((pipeline.state.joints[:5].copy(), sensors))

    summary = run(pipeline, Options(duration_s=seconds, after_step=keep), COMMAND)
    assert summary["ok"], summary
    return states


class Stopwatch:
    def __init__(self):
        self.spans_ns, self._start_ns = [], 0

    def start(self):
        self._start_ns = time.perf_counter_ns()

    def stop(self):
        self.spans_ns.append(time.perf_counter_ns() - self._start_ns)


class Replay(Backend):
    """Stands still until `walking` is set. Times each step from state in to command out."""

    def __init__(self, states, state):
        self.walking, self.stopwatch = False, Stopwatch()
        self._states, self._state, self._step = states, state, 0
        self._noise = np.random.default_rng(0)

    def receive(self, deadline_ns, moment=None):
        state, (joints, sensors) = self._state, self._states[self._step]
        state.joints[:5] = joints
        state.time_ns[:] = now_ns = time.monotonic_ns()
        for name, values in sensors.items():
            state.sensors[name][:], state.sensor_time_ns[name] = values, now_ns
        if self.walking:
            self._step += 1
        else:  # or the guards would take it for frozen
            state.sensors["imu"][4:] += self._noise.normal(0, 1e-7, 6)
            state.velocity += self._noise.normal(0, 1e-7, len(state.velocity))
        self.stopwatch.start()
        return 0

    def switch(self, order):
        self._state.enabled[:] = order is DriveOrder.ENABLE

    def send(self, command):
        if self.walking:
            self.stopwatch.stop()
        return time.monotonic_ns()

    def open(self, controller, options, tally, stack):
        return World(real_clock(controller), self)
