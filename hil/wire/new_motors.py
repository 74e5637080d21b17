"""For rehearsals: motors that still have the factory's id, and the person who plugs them in."""

from collections.abc import Callable
from dataclasses import replace

from reflexarc.firmware_bridge.scan.renumber import FACTORY_IDS, assigning_order
from reflexarc.hil.faults.spec import Fault
from reflexarc.hil.rig import Rig
from reflexarc.runtime.clock import NS_PER_MS
from reflexarc.runtime.files.robot import Robot

_LOOK_EVERY_NS = 100 * NS_PER_MS
_PLUGGING_NS = 1000 * NS_PER_MS  # by then the scan has checked the last one's new id


def with_factory_ids(robot: Robot) -> Robot:
    """For each motor that `scan` can give an id."""
    joints = dict(robot.joints)
    for name in assigning_order(robot.joints):
        emulator = joints[name].emulator.model_copy(update={"factory_id": True})
        joints[name] = joints[name].model_copy(update={"emulator": emulator})
    return replace(robot, joints=joints)


class NewMotors:
    """Each bus has one new motor connected. When that has been given an id, the next one is
    plugged in, in the order in which `scan --assign` asks for them.
    """

    def __init__(self, rig: Rig, say: Callable[[str], None] = lambda text: None) -> None:
        assert rig.devices
        self._rig, self._emulators, self._say = rig, rig.devices.emulators, say
        joints = rig.robot.joints
        new = [name for name in assigning_order(joints) if joints[name].emulator.factory_id]
        queues = [[name for name in new if joints[name].bus == bus] for bus in rig.robot.buses]
        self._unplugged = {
            name: rig.faults.begin(_without_power(name, joints[name].bus or ""))
            for queue in queues
            for name in queue[1:]
        }
        for queue in queues:
            self._watch(queue)

    def _watch(self, queue: list[str]) -> None:
        if len(queue) < 2:
            return
        clock, joint = self._rig.clock, self._rig.robot.joints[queue[0]]
        factory_id = FACTORY_IDS[joint.family]
        if self._emulators[queue[0]].id == factory_id != joint.id:
            clock.call_at(clock.now_ns() + _LOOK_EVERY_NS, lambda: self._watch(queue))
        else:
            clock.call_at(clock.now_ns() + _PLUGGING_NS, lambda: self._plug_in(queue[1:]))

    def _plug_in(self, queue: list[str]) -> None:
        self._rig.faults.end(self._unplugged.pop(queue[0]))
        self._say(f"{queue[0]} is plugged in")
        self._watch(queue)


def _without_power(name: str, bus: str) -> Fault:
    return Fault("unplugged", "power", 0, float("inf"), frozenset([name]), frozenset([bus]), {})
