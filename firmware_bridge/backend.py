"""The backend made of real drivers. `wire` and `hardware` differ only in what its links reach."""

import math
import shlex
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from reflexarc.firmware_bridge.back_emf import note_back_emf
from reflexarc.firmware_bridge.cutouts import assume_factory_cutouts
from reflexarc.firmware_bridge.driver import WAKING_NS, Driver, Link, MotorState
from reflexarc.firmware_bridge.driver_ports import DriverPorts
from reflexarc.firmware_bridge.families import groups_of, make_driver
from reflexarc.firmware_bridge.transmission import Transmission
from reflexarc.firmware_bridge.transports.adapter_link import AdapterLink
from reflexarc.firmware_bridge.transports.can_link import open_can
from reflexarc.firmware_bridge.transports.links import OpenBus, OpenPort, open_link
from reflexarc.firmware_bridge.transports.serial_link import SerialLink, open_serial
from reflexarc.runtime import hal, rotations
from reflexarc.runtime.clock import NS_PER_MS, Clock
from reflexarc.runtime.files.robot import Bus, Robot
from reflexarc.runtime.files.toml_file import in_file
from reflexarc.runtime.hal import (
    Backend,
    DriveOrder,
    Floats,
    Gains,
    JointCommand,
    RobotState,
    SampleTime,
    Traffic,
)
from reflexarc.runtime.statistics import Tally

_TIME_STREAMS_EVERY_NS = 100 * NS_PER_MS


def imu_to_body(mounting: Sequence[float]) -> Floats:
    """Turning an IMU's values into the body's frame is linear in them, so it is one matrix."""
    turn, unturned = np.zeros((10, 10)), rotations.inverse(mounting)
    orientations = [rotations.multiply(unit, unturned) for unit in np.eye(4).tolist()]
    turn[hal.ORIENTATION, hal.ORIENTATION] = np.transpose(orientations)
    for part in hal.ANGULAR_VELOCITY, hal.ACCELERATION:
        turn[part, part] = np.transpose([rotations.rotate(mounting, u) for u in np.eye(3).tolist()])
    return turn


def _with_adapter(traffic: Traffic, link: Link) -> Traffic:
    """Adds what a CAN adapter's serial line and an FTDI's latency timer hold back."""
    if isinstance(link, AdapterLink):
        traffic, link = link.slowed(traffic), link.serial
    if not (isinstance(link, SerialLink) and (timer := link.latency_timer())):
        return traffic
    timer_ns, path = timer
    return traffic._replace(
        exchange_ns=traffic.exchange_ns and traffic.exchange_ns + timer_ns,
        oldest_ns=traffic.oldest_ns + timer_ns,
        timer_ns=timer_ns,
        timer_file=shlex.quote(str(path)),
    )


class DeviceBackend(Backend):
    """Making one checks the robot file against the drivers. `open` then reaches the buses."""

    def __init__(self, robot: Robot, state: RobotState, clock: Clock, tally: Tally) -> None:
        self._robot, self._state, self._clock, self._tally = robot, state, clock, tally
        self._raw = MotorState(robot)
        self._raw.report_to(state)
        assume_factory_cutouts(robot, state)
        self._groups = groups_of(robot)
        at_motors = robot.at_motors()
        self._drivers = [make_driver(g, at_motors, self._raw, clock, tally) for g in self._groups]
        note_back_emf(robot, state)
        self._transmission = Transmission(robot, self._raw, state)
        self._mountings = {
            name: None if sensor.mounting is None else imu_to_body(sensor.mounting)
            for name, sensor in robot.sensors.items()
            if sensor.device
        }
        self._asking: list[tuple[Driver, Link]] = []
        self._streaming: list[tuple[Driver, Link]] = []
        self._timed: deque[tuple[str, Driver, Link]] = deque()
        self._timing_due_ns = 0
        self._links: list[Link] = []
        self._motor_ports = DriverPorts(self._transmission)
        self._motor_drivers: list[Driver] = []
        self.ports = [self._motor_ports]
        self._turns = 1  # for how many motors the buses take turns
        self._closing = ExitStack()

    @property
    def motors(self) -> MotorState:
        """The devices' own readings, before any sign, offset or mounting."""
        return self._raw

    def open(
        self,
        buses: dict[str, Bus],
        open_bus: OpenBus = open_can,
        open_port: OpenPort = open_serial,
    ) -> None:
        with ExitStack() as opened, in_file(self._robot.path):
            for (name, devices), driver in zip(self._groups, self._drivers, strict=True):
                link = open_link(name, buses[name], open_bus, open_port, self._clock, self._tally)
                opened.callback(link.close)
                driver.attach(link)
                self._links.append(link)
                (self._asking if driver.asks else self._streaming).append((driver, link))
                if sensor := driver.traffic().sensor:
                    self._timed.append((sensor, driver, link))
                if self._robot.joints.keys() & set(devices):
                    self._motor_ports.add(driver, link)
                    self._motor_drivers.append(driver)
                if isinstance(link, AdapterLink) and link.framing.gap_ns:
                    self._turns = max(self._turns, len(devices))
            self._closing = opened.pop_all()
        self.traffic = [
            _with_adapter(driver.traffic(), link)
            for driver, link in zip(self._drivers, self._links, strict=True)
        ]

    def request(self, poll: bool = True) -> int:
        for driver in self._drivers:
            driver.request(poll)
        now_ns = self._clock.now_ns()
        self._transmit()
        return now_ns

    def _transmit(self) -> int:
        """Each bus gets its first frame before any gets its second, so that all start at once.
        Where sending waits between frames, they go on taking turns, and so share those waits.
        """
        if len(self._motor_drivers) == 1:
            return self._motor_drivers[0].transmit()
        for driver in self._motor_drivers * self._turns:
            driver.transmit(1)
        return max([driver.transmit() for driver in self._motor_drivers], default=0)

    def receive(self, deadline_ns: int, moment: SampleTime | None = None) -> int:
        answered_ns = self._await_replies(deadline_ns)
        if moment:
            for driver, _ in self._streaming:
                driver.sample_ns = moment.sample_ns
            self._await_stragglers(moment.patient_until_ns)
        for driver, _ in self._streaming:  # read last, when they are freshest
            driver.collect()
            driver.sample_ns = math.inf
        self._transmission.read()
        self._read_sensors()
        return answered_ns

    def _await_replies(self, deadline_ns: int) -> int:
        """Waits on all buses at once, and asks again for what is lost while there is time."""
        waiting = self._asking
        while True:
            late = [(driver, link) for driver, link in waiting if not driver.collect()]
            descriptors, wake_ns = [], deadline_ns
            now_ns, waiting = self._clock.now_ns(), late
            if not late or now_ns >= deadline_ns:
                break
            for driver, link in late:
                if now_ns >= (retry_ns := driver.retry_at_ns()):
                    driver.retry()
                    retry_ns = driver.retry_at_ns()
                if retry_ns < wake_ns:
                    wake_ns = math.ceil(retry_ns)
                descriptors.append(link.fileno())
            self._clock.wait_readable(descriptors, wake_ns)
        for driver, _ in late if deadline_ns else ():
            driver.give_up()
        return now_ns

    def _await_stragglers(self, deadline_ns: int) -> None:
        while self._clock.now_ns() < deadline_ns:
            for driver in self._drivers:
                driver.collect()
            if all(driver.is_settled() for driver in self._drivers):
                return
            self._clock.wait_readable([link.fileno() for link in self._links], deadline_ns)
        for driver, _ in self._asking:
            driver.collect()

    def _read_sensors(self) -> None:
        raw, state = self._raw, self._state
        for name, turn in self._mountings.items():
            if turn is None:
                state.sensors[name][...] = raw.sensors[name]
            else:
                np.dot(turn, raw.sensors[name], out=state.sensors[name])
            state.sensor_time_ns[name] = raw.sensor_time_ns[name]

    def use_spare_time(self, until_ns: int) -> None:
        for driver in self._drivers:
            driver.use_spare_time(until_ns)
        if self._clock.now_ns() >= self._timing_due_ns and self._timed:
            self._time_a_stream(until_ns - WAKING_NS)

    def _time_a_stream(self, until_ns: int) -> None:
        """See one sample arrive. Read only at ticks, all would seem fresher than they are."""
        self._timing_due_ns = self._clock.now_ns() + _TIME_STREAMS_EVERY_NS
        self._timed.rotate()
        (name, driver, link), times_ns = self._timed[0], self._raw.sensor_time_ns
        driver.collect()
        last_ns = times_ns[name]
        while times_ns[name] == last_ns and self._clock.now_ns() < until_ns:
            self._clock.wait_readable([link.fileno()], until_ns)
            driver.collect()

    def switch(self, order: DriveOrder) -> None:
        for driver in self._drivers:
            if order is DriveOrder.ENABLE:
                driver.enable()
            elif order is DriveOrder.DISABLE:
                driver.disable()
            else:
                driver.clear_faults()

    def send(self, command: JointCommand) -> int:
        values = self._transmission.write(command, command.only_holds)
        for driver in self._motor_drivers:
            driver.send(values)
        return self._transmit()

    def prepare(self, gains: Gains) -> None:
        with in_file(self._robot.path):
            for driver in self._drivers:
                driver.prepare(self._transmission.motor_gains(gains))

    def untimed_motors(self) -> dict[str, str]:
        """Those that would keep their last command for ever, with any way to change that."""
        if not self._robot.safety.motor_timeout_s:
            return dict.fromkeys(self._robot.joints, "Set safety.motor_timeout_s.")
        return {k: v for driver in self._drivers for k, v in driver.untimed_motors().items()}

    def origins(self) -> dict[str, str]:
        return {k: v for driver in self._drivers for k, v in driver.known_origins().items()}

    def close(self) -> None:
        self._closing.close()
