"""One ODrive axis's settings, from its joint in the robot file."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from reflexarc.firmware_bridge.motors.spec import MotorSpec
from reflexarc.firmware_bridge.odrive import protocol
from reflexarc.firmware_bridge.odrive.current import is_same_constant, other_constant
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.files.toml_file import Positive, Table, read_text, resolve_path

WATCHDOG_ON = "axis0.config.enable_watchdog"
WATCHDOG_TIMEOUT = "axis0.config.watchdog_timeout"
TORQUE_CONSTANT = "axis0.config.motor.torque_constant"
HARD_MAX = "axis0.config.motor.current_hard_max"
INPUT_SCALES = "axis0.config.can.input_vel_scale", "axis0.config.can.input_torque_scale"


class Options(Table):
    torque_constant_nm_a: Positive | None = None
    encoder_cpr: Annotated[int, Field(ge=4, le=1 << 24)] = 8192  # 0.5
    encoder_direction: Literal[1, -1] | None = None  # 0.5
    watchdog_s: Positive | None = None  # as the user has stored it in the drive
    endpoints: str | None = None  # 0.6: the firmware's flat_endpoints.json
    lost_turn_rad: Positive = math.tau


class Endpoints(NamedTuple):
    versions: tuple[str, str]  # of the hardware and the firmware that they are for
    places: dict[str, tuple[int, str]]  # each one's number and type


class Settings(NamedTuple):
    spec: MotorSpec
    options: Options
    torque_constant: float
    endpoints: Endpoints | None


def settings_of(robot: Robot, name: str) -> Settings:
    spec = MotorSpec(robot, name, protocol.WATCHDOG, range(protocol.MAX_NODE + 1))
    options = spec.options(Options)
    for option in "encoder_cpr", "encoder_direction":
        spec.refuse_option(option, spec.model != "0.5")
    if options.torque_constant_nm_a is None:
        raise spec.refusal(
            "options.torque_constant_nm_a",
            "is missing, and the torque cap is set as a current. Give the `torque_constant` that "
            "the drive is configured with.",
        )
    if options.watchdog_s and not math.isclose(options.watchdog_s, spec.timeout_s):
        raise spec.refusal(
            "options.watchdog_s",
            f"differs from safety.motor_timeout_s, {spec.timeout_s:g}. Make the two agree.",
        )
    if options.watchdog_s and not options.endpoints and robot.safety.stop == "hold":
        raise spec.refusal(
            "options.watchdog_s",
            'cannot be switched off over CAN, so with `stop = "hold"` the load would drop when the '
            "runtime ends. Give `endpoints` (firmware 0.6), or disable the watchdog in the drive.",
        )
    endpoints = _endpoints(spec, options.endpoints, robot) if options.endpoints else None
    return Settings(spec, options, options.torque_constant_nm_a, endpoints)


def parameter_problems(found: Mapping[str, float], cap_nm: float, given: float) -> Iterator[str]:
    """`given` is the robot file's torque constant. Each follows the motor's name, or "It also"."""
    if not is_same_constant(found[TORQUE_CONSTANT], given):
        yield other_constant(found[TORQUE_CONSTANT], given)
    if (trip_a := found.get(HARD_MAX, math.inf)) <= cap_nm / given:
        yield (
            f"would trip at {trip_a:g} A, and its `max_torque_nm` takes {cap_nm / given:.3g} A. "
            f"Lower that, or raise {HARD_MAX} with odrivetool."
        )
    for name in INPUT_SCALES:
        if found.get(name, protocol.INPUT_SCALE) != protocol.INPUT_SCALE:
            yield f"would misread its commands. Save {name} = {protocol.INPUT_SCALE} in odrivetool."


def _endpoints(spec: MotorSpec, text: str, robot: Robot) -> Endpoints:
    key = "options.endpoints"
    if spec.model != "0.6":
        raise spec.refusal(key, "only firmware 0.6 has parameters over CAN. Use `watchdog_s`.")
    try:
        file = json.loads(read_text(resolve_path(text, robot.path, key)))
        optional = (name for name in (HARD_MAX, *INPUT_SCALES) if name in file["endpoints"])
        names = WATCHDOG_ON, WATCHDOG_TIMEOUT, TORQUE_CONSTANT, *optional
        places = {name: tuple(map(file["endpoints"][name].get, ("id", "type"))) for name in names}
        if all(n in range(1 << 16) and t in protocol.PARAMETER_FORMATS for n, t in places.values()):
            return Endpoints((str(file["hw_version"]), str(file["fw_version"])), places)
    except InputError as error:
        raise spec.refusal(key, str(error)) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise spec.refusal(
        key, f"{text} is not a flat_endpoints.json. Get the one for your firmware from ODrive."
    )
