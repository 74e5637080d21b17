import contextlib
import json
import tomllib

import pytest
from click.testing import CliRunner

from reflexarc.cli import scan as command
from reflexarc.cli import scan_places
from reflexarc.deploy.agent.machine import Machine
from reflexarc.firmware_bridge.scan import survey
from reflexarc.firmware_bridge.transports.can_link import open_can
from reflexarc.firmware_bridge.transports.serial_link import open_serial
from reflexarc.hil.wire.emulation import Emulation
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import load_robot

from families import each, light_arm
from scanning import Workshop


def scan(*arguments, **keywords):
    return CliRunner().invoke(command.scan, [*map(str, arguments)], **keywords)


@pytest.fixture
def shop_of(arm, monkeypatch):
    """The command then reaches this rig, in virtual time."""

    def make(family, built=()):
        shop = Workshop(arm, family, built)
        monkeypatch.setattr(survey, "BusAccess", lambda: shop.access)
        return shop

    return make


def test_the_advice_that_it_prints_mends_the_robot(arm, shop_of):
    shop_of("feetech", {"joints.elbow.id": 9})
    first = scan(arm.robot)
    assert first.exit_code == 1
    assert "id 1  shoulder  feetech/STS3250  1000000 baud  off  12.0 V" in first.stdout
    mended = scan(arm.robot, *first.stdout.split()[-2:])
    assert mended.stdout.startswith("The feetech/STS3250 with id 9 now has id 2.")
    last = scan(arm.robot, "--json")
    assert (last.exit_code, json.loads(last.stdout)["differences"]) == (0, [])


def test_without_a_file_it_drafts_one_and_says_what_it_did_not_ask(shop_of):
    shop_of("damiao")
    blind = scan("--bus", "can=virtual:unused")
    assert (blind.exit_code, "--family damiao" in blind.stdout) == (1, True)
    named = scan("--bus", "can=virtual:unused", "--family", "damiao")
    tables = tomllib.loads(named.stdout.partition("# For your robot file:")[2])
    assert (named.exit_code, list(tables["joints"])) == (0, ["can_1", "can_2"])


def test_a_box_of_servos_is_numbered_as_they_are_plugged_in(arm, shop_of, monkeypatch):
    shop = shop_of("dynamixel")
    line, box = shop.rig.devices.wires["can"].nodes, list(shop.emulators.values())
    for servo in box:
        servo[7] = servo[8] = 1
    line.clear()
    steps, asked = iter([[], [box[1]], [box[0]]]), []  # the first Enter comes too early

    def plug_in(question, **_):
        asked.append(question.split()[4])
        line.extend(next(steps))
        return ""

    monkeypatch.setattr("click.prompt", plug_in)
    result = scan(arm.robot, "--assign", "--family", "dynamixel")
    assert (result.exit_code, asked) == (0, ["elbow", "elbow", "shoulder"])
    assert "not yet: no motor answers" in result.stderr
    assert shop.differences() == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("ROBOT --family feetec", "Did you mean 'feetech'"),
        ("ROBOT --bus legs", "no such bus"),
        ("ROBOT --bus can=./port", "this is a CAN channel"),
        ("ROBOT --set-id 9=elbo", "Did you mean 'elbow'"),
        ("ROBOT --set-id elbow=9", "begin with the id that it has now"),
        ("ROBOT --set-baud 57600", "--set-id 3=3"),
        ("ROBOT --bitrate 500000", "sudo ip link set can0"),
        ("--assign", "from a robot file"),
        ("--bus slcn:x", "Did you mean 'slcan'"),
        ("--bus ./a --bus ./a", "given twice"),
        ("--bus ./a --bus ./b --set-id 1=2", "with one --bus"),
    ],
)
def test_bad_input_names_its_fix(arm, shop_of, arguments, words):
    shop_of("robstride")
    error = scan(*(arm.robot if word == "ROBOT" else word for word in arguments.split())).exception
    assert isinstance(error, InputError) and words in str(error)


def test_adapters_are_offered_by_stable_names_with_their_rates(tmp_path, monkeypatch):
    machine, stable = Machine(tmp_path), "/dev/serial/by-path/usb-0:1.2:1.0"
    for path, text in {"/dev/ttyUSB7": "", "/sys/class/net/can7/type": "280\n"}.items():
        machine.path(path).parent.mkdir(parents=True)
        machine.path(path).write_text(text)
    machine.path(stable).parent.mkdir(parents=True)
    machine.path(stable).symlink_to("../../ttyUSB7")
    with pytest.raises(InputError, match=f"--bus can7 --bus {stable}"):
        scan_places.searches(None, [], None, {}, machine)
    link = {"linkinfo": {"info_data": {"bittiming": {"bitrate": 250_000}}}}
    monkeypatch.setattr(machine, "run", lambda *_: json.dumps([link]))
    searches = scan_places.searches(None, ["can7", "/dev/ttyUSB7"], None, {}, machine)
    assert (searches["can7"].bus.bitrate, searches["serial0"].bus.port) == (250_000, stable)


@each("robstride", "feetech")
def test_a_bus_that_a_runtime_has_is_refused(arm, family):
    with Emulation(load_robot(light_arm(arm, family).robot)) as emulation:
        bus = load_robot(emulation.robot_file).buses["can"]
        with contextlib.closing((open_can if bus.channel else open_serial)("can", bus)):
            result = scan(emulation.robot_file, "--json")
    (difference,) = json.loads(result.stdout)["differences"]
    assert (result.exit_code, difference["kind"]) == (1, "unreachable")
    assert "is using" in difference["text"]


def test_on_a_pty_a_servo_answers_only_at_its_own_rate(arm):
    robot = load_robot(light_arm(arm, "dynamixel").edit({"buses.can.baud": 4_500_000}).robot)
    with Emulation(robot) as emulation:
        bus, wire = (
            load_robot(emulation.robot_file).buses["can"],
            emulation.server.rig.devices.wires["can"],
        )
        with contextlib.closing(open_serial("can", bus)) as port:
            for baud, replies in (4_500_000, 1), (76_800, 0), (1_000_000, 0), (4_500_000, 1):
                port.baudrate, heard = baud, []
                wire.to_host = heard.append
                port.write(bytes.fromhex("FF FF FD 00 01 03 00 01 19 4E"))
                emulation.server.ports["can"]._take()
                emulation.server.clock.sleep_until(emulation.server.clock.now_ns() + 10**7)
                assert (len(heard), port.read(64)) == (replies, b"")
