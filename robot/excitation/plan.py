"""What a recording will do: each joint's pose, gains and band, and the script of motions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product, repeat

from reflexarc.robot.excitation.patterns import DONE, Band, Exciter
from reflexarc.runtime.files.control import JointSetting

_SIZES = 1.0, 0.55


@dataclass(frozen=True)
class ExcitationPlan:
    joints: dict[str, JointSetting]  # all of the robot's
    bands: dict[str, Band]  # of those to excite
    patterns: Sequence[str]
    rate_hz: float

    def describe(self) -> str:
        lines = [f"  {name}: {self._describe(name)}\n" for name in self.bands]
        what = f"About {self._seconds():.0f} s at {self.rate_hz:g} Hz: {', '.join(self.patterns)}"
        return f"{what}, twice.\n{''.join(lines)}"

    def _describe(self, name: str) -> str:
        band, joint = self.bands[name], self.joints[name]
        if spin_rad_s := band.reach_rad * band.spin_per_rad:
            return f"spins at up to {spin_rad_s:.3g} rad/s, kd {joint.kd:.3g}"
        low, high = band.centre_rad - band.reach_rad, band.centre_rad + band.reach_rad
        gains = f"kp {joint.kp:.3g}, kd {joint.kd:.3g}"
        return f"{low:.2f} to {high:.2f} rad, up to {band.speed_rad_s:.2g} rad/s, {gains}"

    def _seconds(self) -> float:
        """If every joint follows exactly."""
        exciters: dict[str, Exciter] = {}
        ticks = self.steps(exciters, lambda name: (exciters[name].target, 0.0), lambda *_: None)
        return sum(1 for _ in ticks) / self.rate_hz

    def steps(
        self,
        exciters: dict[str, Exciter],
        measure: Callable[[str], tuple[float, float]],
        announce: Callable[[str, str], None],
    ) -> Iterator[tuple[str, float | None]]:
        for name, band in self.bands.items():
            home = self.joints[name].default_rad
            exciters[name] = exciter = Exciter(band, 1 / self.rate_hz, home, partial(measure, name))
            yield from zip(repeat(name), exciter.glide(band.centre_rad))
            for size, pattern in product(_SIZES, self.patterns):
                announce(name, pattern)
                yield from zip(repeat(name), exciter.play(pattern, size))
            announce(name, DONE)
            yield from zip(repeat(name), exciter.glide(home))
