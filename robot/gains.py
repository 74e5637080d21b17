"""Each joint's gains, for a controller that is no policy."""

from typing import NamedTuple

from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.files.robot import Robot


class GainSources(NamedTuple):
    """What the user gave, besides the robot file."""

    policy: Policy | None = None
    kp: float | None = None
    kd: float | None = None


def choose_gains(
    robot: Robot, name: str, given: GainSources, is_real: bool, is_chosen: bool = True
) -> tuple[float, float]:
    """The options come first, then the policy, then the robot file. For a joint that is not
    chosen, the options come last. Gains are guessed only for the twin.
    """
    joint = robot.joints[name]
    trained = given.policy.joints.get(name) if given.policy else None
    is_wheel = joint.continuous and not joint.hold_kp  # driven by speed: its position may wrap
    choices = [
        (given.kp, given.kd) if is_chosen else (None, None),
        (trained.kp, trained.kd) if trained and (trained.kp or is_wheel) else (None, None),
        (joint.hold_kp, joint.hold_kd),
        (given.kp, given.kd),
    ]
    kp = 0.0 if is_wheel else next((kp for kp, _ in choices if kp), None)
    kd = next((kd for _, kd in choices if kd or (kd == 0 and not is_wheel)), None)
    if is_real and None in (kp, kd):
        raise InputError(
            f"{name} lacks a gain, and gains are not guessed for real motors. "
            "Give --policy, or --kp and --kd, or `hold_kp` and `hold_kd` in the robot file."
        )
    kp = 1.5 * joint.max_torque_nm if kp is None else kp
    if kd is None:
        kd = kp / 30 or joint.max_torque_nm / joint.max_velocity_rad_s
    return kp, kd
