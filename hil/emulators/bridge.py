"""A bridge board: the real C firmware, with the twin on its pins."""

import math
from dataclasses import replace

import numpy as np

from reflexarc.firmware_bridge.bridge import protocol
from reflexarc.firmware_bridge.bridge.settings import BoardSettings
from reflexarc.hil.emulators.bridge_firmware import CLOSED, OPEN, OVERCURRENT, UNREADABLE, Firmware
from reflexarc.hil.emulators.bridge_joint import EmulatedJoint
from reflexarc.hil.emulators.bridge_line import BridgeLine, OnArrival
from reflexarc.hil.emulators.mounted_imu import MountedImu
from reflexarc.hil.faults.active import ActiveFault
from reflexarc.hil.twin import Twin
from reflexarc.hil.wire.devices import EmulatorContext
from reflexarc.runtime.clock import NS_PER_MS, NS_PER_S

STEP_US = 1000
BOOT_NS = 150 * NS_PER_MS
_STEP_NS = 1000 * STEP_US
_CRYSTAL_ERROR = 1e-4
_WRAPS_WITHIN_US = 4_000_000  # of the start, so that nearly every run crosses the clock's wrap
_POWER_CUTS = ("power", "reboot")


class BridgeEmulator:
    """It has just what the robot file names. A power cut that names all of its joints is the
    board's own; any other takes the encoders and power stages of those that it names.
    """

    FIRMWARES = (str(protocol.VERSION),)  # and it stores nothing
    serves_whole_bus = True

    def __init__(self, context: EmulatorContext) -> None:
        for device in (replace(context, name=name) for name in context.names):
            device.firmware(self.FIRMWARES)
            device.stored({})
        self._clock, self._faults, self._sensors = context.clock, context.faults, context.sensors
        self._settings = settings = BoardSettings(context.robot, context.names)
        self.joints = {joint.name: EmulatedJoint(context, joint) for joint in settings.joints}
        self._by_channel = {joint.channel: joint for joint in self.joints.values()}
        self._line = BridgeLine(context, settings, self._hear, self._on_send)
        self._imu = MountedImu(replace(context, name=settings.imu)) if settings.imu else None
        self._contacts = [name for name in settings.inputs if name not in settings.estops]
        self._level = np.zeros(1)
        self._us_per_ns = (1 + context.random.uniform(-1, 1) * _CRYSTAL_ERROR) / 1000
        self._wakes_ns: dict[str, float] = {}  # for each joint that has no power
        self._boots_ns = math.inf
        self.firmware: Firmware | None = None
        self._boot(protocol.WRAP - context.random.randrange(_WRAPS_WITHIN_US))
        if self.joints:
            _keep_step_with(context.twin, _STEP_NS)
        context.faults.on_change.append(self._on_fault)
        context.clock.call_every(_STEP_NS, self._step)

    # Power

    def _boot(self, clock_us: int) -> None:
        """Every start has the same seed, which is the least that a port may offer."""
        settings, caps_nm = self._settings, {j.channel: j.cap_nm for j in self._settings.joints}
        most_nm = [caps_nm.get(channel, 1.0) for channel in range(max(caps_nm, default=-1) + 1)]
        inputs = max(settings.inputs.values(), default=-1) + 1
        self.firmware = Firmware(most_nm, inputs, settings.imu_kind, STEP_US)
        self._booted_ns, self._booted_us, self._boots_ns = self._clock.now_ns(), clock_us, math.inf
        for joint in self.joints.values():
            joint.connect(self.firmware.pins.joints[joint.channel])
            joint.set_power(joint.name not in self._wakes_ns)

    def restart(self, down_ns: float = BOOT_NS) -> None:
        self.firmware, self._boots_ns = None, self._clock.now_ns() + down_ns
        for joint in self.joints.values():
            joint.set_power(False)

    def _on_fault(self, active: ActiveFault, started: bool) -> None:
        named = [joint for name, joint in self.joints.items() if name in active.fault.devices]
        if not (started and named):
            return
        if active.fault.kind == "drive_fault":
            for joint in named:
                joint.tripped = OVERCURRENT
        elif active.fault.kind in _POWER_CUTS:
            wakes_ns = active.end_ns + BOOT_NS
            for joint in named:
                self._wakes_ns[joint.name] = max(self._wakes_ns.get(joint.name, 0), wakes_ns)
                joint.set_power(False)
            if len(named) == len(self.joints):
                self.restart(min(self._wakes_ns.values()) - self._clock.now_ns())

    def _wake(self, now_ns: int) -> None:
        for name in [name for name, wakes_ns in self._wakes_ns.items() if wakes_ns <= now_ns]:
            del self._wakes_ns[name]
            self.joints[name].set_power(self.firmware is not None)
        if now_ns >= self._boots_ns:
            self._boot(clock_us=0)

    # Running

    def _step(self) -> None:
        if self._wakes_ns or not self.firmware:
            self._wake(self._clock.now_ns())
        if firmware := self.firmware:
            self._set_pins(firmware)
            if self._settings.sensors and firmware.wants_sample():
                self._sample(firmware)
            firmware.step()
            self._follow_pins(firmware, None)

    def _hear(self, frame: bytes, sent_ns: int) -> None:
        if firmware := self.firmware:
            self._set_pins(firmware)
            firmware.receive(frame)
            self._follow_pins(firmware, sent_ns)

    def _set_pins(self, firmware: Firmware) -> None:
        elapsed_us = int((self._clock.now_ns() - self._booted_ns) * self._us_per_ns)
        firmware.pins.now_us = (self._booted_us + elapsed_us) % protocol.WRAP
        for joint in self.joints.values():
            joint.measure()
        for name in self._settings.estops:
            self._set_input(firmware, name, active=OPEN, inactive=CLOSED)

    def _sample(self, firmware: Firmware) -> None:
        for name in self._contacts:
            self._set_input(firmware, name, active=CLOSED, inactive=OPEN)
        if self._imu:
            orientation, angular_velocity, acceleration = self._imu.read()
            firmware.pins.imu = *angular_velocity, *acceleration, *orientation
            firmware.pins.imu_is_new = True

    def _set_input(self, firmware: Firmware, name: str, active: int, inactive: int) -> None:
        self._sensors.read(name, self._level)
        value = self._level.item()
        level = UNREADABLE if math.isnan(value) else active if value else inactive
        firmware.pins.levels[self._settings.inputs[name]] = level

    def _follow_pins(self, firmware: Firmware, sent_ns: int | None) -> None:
        for joint in self.joints.values():
            joint.follow(sent_ns)
        if sent := firmware.take_sent():
            self._line.send(sent)

    def _on_send(self, payload: bytes) -> OnArrival:
        state = protocol.decode(payload) if payload[1] == protocol.Kind.STATE else None
        if not isinstance(state, protocol.State):
            return None
        reports = [
            self._by_channel[one.channel].shaft.on_report(one.position_rad, one.velocity_rad_s)
            for one in state.joints
        ]

        def arrive() -> None:
            for report in reports:
                report()

        return arrive


def _keep_step_with(twin: Twin, step_ns: int) -> None:
    """With longer steps the firmware would act on old state, and seem less stable than it is."""
    twin.step_ns //= math.ceil(twin.step_ns / step_ns)
    twin.model.opt.timestep = twin.step_ns / NS_PER_S
