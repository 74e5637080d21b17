"""Scans of emulated robots, in virtual time."""

from reflexarc.firmware_bridge.scan.compare import compare
from reflexarc.firmware_bridge.scan.found import Search
from reflexarc.firmware_bridge.scan.renumber import set_id
from reflexarc.firmware_bridge.scan.survey import searches_of, survey
from reflexarc.hil.faults.spec import parse_faults
from reflexarc.hil.wire.selftest_twin import access_to
from reflexarc.runtime.clock import to_ns
from reflexarc.runtime.files.robot import load_robot

from families import light_arm
from support import bare_rig


class Workshop:
    """A robot file, and a rig that was `built` with those changes to it. No physics runs."""

    def __init__(self, files, family=None, built=()):
        files = light_arm(files, family) if family else files
        self.robot, text = load_robot(files.robot), files.robot.read_text()
        self.rig = bare_rig(files.edit(built))
        files.robot.write_text(text)
        self.rig.twin.sync = lambda: None
        self.access, self.emulators = access_to(self.rig), self.rig.devices.emulators

    def survey(self, **options):
        return survey(searches_of(self.robot, **options), self.access)

    def survey_blind(self, **options):
        buses = self.robot.buses.items()
        starts = {n: b.model_copy(update={"baud": b.baud and 115_200}) for n, b in buses}
        return survey({n: Search(bus, **options) for n, bus in starts.items()}, self.access)

    def differences(self, **options):
        return compare(self.survey(**options), self.robot)

    def set_id(self, *arguments, **options):
        return set_id("can", searches_of(self.robot)["can"], self.access, *arguments, **options)

    def inject(self, fault, then_wait_s=0.001):
        self.rig.inject(*parse_faults([fault], self.rig.robot))
        self.rig.clock.sleep_until(self.rig.clock.now_ns() + to_ns(then_wait_s))
