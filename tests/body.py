"""What the twin's body really did, sampled between the ticks too."""

import numpy as np

SILENCE_S = 0.11  # from a device's last sign of life to the fault, at 50 Hz


class Trace:
    """From now on. `speeds` has a row for each sample, and a column for each joint."""

    def __init__(self, session):
        self._twin, self._speeds, self._sinking = session.rig.twin, [], [0.0]
        session.rig.clock.call_every(4_000_000, self._sample)

    def _sample(self):
        twin = self._twin
        twin.sync()
        self._speeds.append(np.abs(twin.qvel[twin.velocity_index]))
        self._sinking += (-twin.base_velocity[2:3]).tolist()

    @property
    def top_speeds(self):
        return np.max(self._speeds, axis=0)

    @property
    def top_speed(self):
        return self.top_speeds.max()

    @property
    def top_sinking_m_s(self):
        return max(self._sinking)


def codes(session):
    return [(fault["code"], fault["response"]) for fault in session.loop.faults]
