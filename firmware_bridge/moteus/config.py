"""The firmware and the stored settings with which a moteus does what it is sent."""

import math
from collections.abc import Iterator, Mapping

from reflexarc.firmware_bridge.motors.spec import MotorSpec
from reflexarc.firmware_bridge.transmission import fitting_turns

KP, KD = "servo.pid_position.kp", "servo.pid_position.kd"
BOUNDS = "servopos.position_min", "servopos.position_max"
SLIPS = "servo.max_position_slip", "servo.max_velocity_slip"
TIMEOUT_MODE, RATIO = "servo.timeout_mode", "motor_position.rotor_to_output_ratio"
CUTOUTS = "servo.fault_temperature", "servo.max_voltage"
POLES, FIXED_VOLTAGE = "motor.poles", "servo.fixed_voltage_mode"
BEMF, BEMF_OVERRIDE = "servo.bemf_feedforward", "servo.bemf_feedforward_override"
# The gains come first, since a stop needs them.
SETTINGS = KP, KD, TIMEOUT_MODE, RATIO, *BOUNDS, *CUTOUTS, POLES, *SLIPS, BEMF, FIXED_VOLTAGE
RELATIVE, ROTOR = 0, 1  # what its position is referenced to
OLDEST_FIRMWARE, NEWEST_FIRMWARE, REGISTER_MAP = 0x010A, 0x010100, 5
_FIRST_RELEASE_NUMBER = 0x010000
_SLACK_RAD = 0.01
_TOOL = "python3 -m moteus.moteus_tool --target"
Config = Mapping[str, float | None]  # None for what its firmware does not have


def firmware_name(version: int) -> str:
    """Before 1.0.0 a controller tells only its ABI version, which several releases share."""
    if version < _FIRST_RELEASE_NUMBER:
        return f"ABI {version:#06x}"
    return ".".join(map(str, (version & 0xFFFFFF).to_bytes(3)))


def firmware_problem(version: int, motor_id: int) -> str | None:
    if version >= OLDEST_FIRMWARE:
        return None
    return (
        f"has firmware {firmware_name(version)}, which would run away when it is told to damp. "
        f"It needs release 0.1-20250327 ({firmware_name(OLDEST_FIRMWARE)}) or later. "
        f"Update it with `{_TOOL} {motor_id} --flash FILE`."
    )


def config_problems(config: Config, spec: MotorSpec, reference: float | None) -> Iterator[str]:
    """Each problem follows the motor's name, or "It also"."""
    if config[POLES] == 0:
        yield f"is not calibrated. Let it turn freely, and run `{_TOOL} {spec.id} --calibrate`."
    elif reference == RELATIVE and not spec.continuous:
        yield "has no absolute position. Configure its `motor_position`."
    if not all(1e-9 < (config[gain] or 0) < math.inf for gain in (KP, KD)):
        yield f"needs {KP} and kd above zero: the gains that it is sent are multiples of them."
    if config[BEMF] and not config.get(BEMF_OVERRIDE):
        yield f"has a {BEMF}, with which it refuses plain commands. {_set(BEMF, to='0')}"
    if config[FIXED_VOLTAGE]:
        yield f"is in fixed voltage mode, which ignores the gains. {_set(FIXED_VOLTAGE, to='0')}"


def slip_problems(config: Config, needed: tuple[float, float]) -> Iterator[str]:
    """`needed` are the errors of position and velocity that its spring and damper must act on."""
    for name, least, part in zip(SLIPS, needed, ("spring", "damper"), strict=True):
        if (slip := config[name]) is not None and slip * math.tau < least:
            yield f"has a {name} of {slip:g}, at which its {part} would give way. {_set(name)}"


def bounds_problems(
    config: Config, spec: MotorSpec, position_rad: float, lost_turn_rad: float
) -> Iterator[str]:
    """`position_rad` is its reading, or NaN where that does not yet say where the joint is."""
    joint, (low, high) = spec.joint, bounds_turns(config)
    low_rad, high_rad = low * math.tau - _SLACK_RAD, high * math.tau + _SLACK_RAD
    start, end = sorted((q - joint.offset_rad) * joint.sign * joint.gear for q in joint.travel)
    if spec.continuous:
        fits = math.isinf(low) and math.isinf(high)
    elif math.isfinite(position_rad) and (
        turns := fitting_turns(position_rad, lost_turn_rad, start, end)
    ):
        shifts = (n * lost_turn_rad for n in turns)
        fits = any(low_rad <= start - shift and end - shift <= high_rad for shift in shifts)
    else:
        fits = high_rad - low_rad >= end - start
    if not fits:
        yield (
            f"has position limits of {low:g} to {high:g} turns, which cut its travel short. "
            f"Widen them, or remove them. {_set(*BOUNDS)}"
        )


def bounds_turns(config: Config) -> tuple[float, float]:
    low, high = (config[bound] for bound in BOUNDS)
    return (
        -math.inf if low is None or math.isnan(low) else low,
        math.inf if high is None or math.isnan(high) else high,
    )


def _set(*names: str, to: str = "nan") -> str:
    lines = ", ".join(f"`conf set {name} {to}`" for name in names)
    return f"In tview, enter {lines} and `conf write`."
