"""Captures of raw traffic, read back with python-can."""

import json
import resource
import signal

import can
import pytest
from click.testing import CliRunner

from reflexarc.cli import scan as command
from reflexarc.firmware_bridge.scan import survey
from reflexarc.firmware_bridge.transports import can_frame, capture
from reflexarc.firmware_bridge.transports.can_frame import BUS_OFF, ERROR, EXTENDED, packed
from reflexarc.firmware_bridge.transports.can_link import CanLink
from reflexarc.firmware_bridge.transports.capture import Capture
from reflexarc.runtime.errors import InputError, ReflexarcError
from reflexarc.runtime.statistics import Tally

from adapter_desk import ADAPTERS
from families import light_arm
from scanning import Workshop


@pytest.fixture
def log(tmp_path):
    return tmp_path / "bug.log"


@pytest.fixture
def scan(monkeypatch, log):
    def run(shop, *arguments, **keywords):
        monkeypatch.setattr(survey, "BusAccess", lambda: shop.access)
        words = [shop.robot.path, "--capture", log, *arguments]
        return CliRunner().invoke(command.scan, [*map(str, words)], **keywords)

    return run


def messages(log, channel, is_rx=True):
    return [m for m in can.CanutilsLogReader(log) if (m.channel, m.is_rx) == (channel, is_rx)]


def joined(log, channel, is_rx=True):
    return b"".join(message.data for message in messages(log, channel, is_rx))


def overheard(owner, method):
    calls, original = [], getattr(owner, method)
    setattr(owner, method, lambda first, *rest: (calls.append(first), original(first, *rest))[1])
    return calls


def test_one_file_has_a_scans_frames_its_serial_bytes_and_its_result(balancer, scan, log):
    shop = Workshop(balancer)
    wires = shop.rig.devices.wires
    sent, streamed = overheard(wires["wheels"], "host_send"), overheard(wires["imu"], "_give_host")
    result = scan(shop, "--json")
    assert [can_frame.pack(m)[:4] for m in messages(log, "wheels", False)] == [f[:4] for f in sent]
    assert joined(log, "wheels", False) == b"".join(
        data for can_id, data, _ in map(can_frame.split, sent) if not can_id & can_frame.REMOTE
    )
    assert len(messages(log, "wheels")) >= 2
    assert len(joined(log, "imu.tty")) > 50 and joined(log, "imu.tty") in b"".join(streamed)
    notes = joined(log, "reflexarc").decode()
    assert shop.robot.text in notes
    assert json.loads(notes.splitlines()[-1]) == json.loads(result.stdout)
    times = [message.timestamp for message in can.CanutilsLogReader(log)]
    assert times[-1] - times[0] == pytest.approx(shop.rig.clock.now_ns() / 1e9, abs=1e-5)


def test_behind_an_adapter_it_has_both_the_frames_and_their_bytes(arm, scan, log):
    shop = Workshop(light_arm(arm, "robstride").edit({"buses.can": ADAPTERS["robstride"]}))
    written = overheard(shop.rig.devices.adapter("can").line, "host_send")
    on_the_bus = overheard(shop.rig.devices.wires["can"], "host_send")
    assert scan(shop).exit_code == 0
    assert joined(log, "can.tty", False) == b"".join(written)
    assert len(messages(log, "can", False)) == len(on_the_bus)
    frames, _ = shop.rig.devices.adapter("can").framing.parse(joined(log, "can.tty"))
    assert [can_frame.pack(message) for message in messages(log, "can")] == frames != []


def test_a_command_that_fails_or_is_interrupted_leaves_its_traffic(arm, scan, log):
    def interrupt():
        assert len(messages(log, "can", False)) > 50  # already, as after a kill
        raise KeyboardInterrupt

    shop = Workshop(arm, "robstride")
    assert scan(shop, "--set-id", "7=8").exit_code == 1
    assert b"RefusedError: nothing answers on id 7" in joined(log, "reflexarc")
    shop.rig.clock.call_at(shop.rig.clock.now_ns() + 500_000_000, interrupt)
    assert "Aborted" in scan(shop).stderr
    notes = joined(log, "reflexarc")
    assert (b"KeyboardInterrupt" in notes, b"id 7" in notes) == (True, False)


def test_it_goes_on_after_an_unplug(arm, log):
    shop = Workshop(arm, "robstride")
    access, bus = shop.access, shop.robot.buses["can"]
    with Capture(log) as capture:
        open_bus, _ = capture.wrap(access.clock, access.open_bus, access.open_port)
        link = CanLink("can", bus, open_bus("can", bus), access.clock, Tally())
        shop.inject("unplug+0.01", then_wait_s=0.1)
        assert [*link.read(), *link.read()] == []
        link.send(packed(5, b"back"))
        link.close()
    assert joined(log, "can", False) == b"back"
    assert b"can: [Errno 19] No such device" in joined(log, "reflexarc")


def test_fd_frames_error_frames_and_odd_bus_names_can_be_read(log):
    fd = packed(EXTENDED | 0x8001, bytes(range(48)), fd=True)
    with Capture(log) as kept:
        kept.keep_frame("left leg", fd, False)
        kept.keep_frame("reflexarc", packed(ERROR | BUS_OFF, bytes(8)), True)
    *_, first, second = can.CanutilsLogReader(log)
    assert (can_frame.pack(first), first.channel, second.is_error_frame) == (fd, "_bus0", True)
    assert log.read_text().endswith(" _bus1 200000C0#0000000000000000 R\n")


@pytest.mark.parametrize("text", ["format = 1\n", "(0.000000) can0 001#00 R\n"])
def test_a_file_that_it_did_not_write_is_left_alone(log, text):
    log.write_text(text)
    with pytest.raises(InputError, match="is not a bus capture"):
        Capture(log)
    assert log.read_text() == text


@pytest.mark.parametrize(
    ("name", "words"), [(".", "not a regular file"), ("bug.log/x", "cannot write")]
)
def test_a_place_that_cannot_take_it_is_refused(log, name, words):
    log.touch()
    with pytest.raises(InputError, match=words):
        Capture(log.parent / name)


def test_at_its_limit_it_keeps_the_beginning_and_says_so(log, monkeypatch):
    monkeypatch.setattr(capture, "MAX_BYTES", 2000)
    with pytest.raises(ReflexarcError, match="the limit"), Capture(log) as kept:
        kept.keep_bytes("imu", bytes(range(250)) * 20, True)
    assert 1800 < log.stat().st_size <= 2000
    assert joined(log, "imu.tty").startswith(bytes(range(250)))


def test_a_full_disk_disturbs_no_bus_and_leaves_whole_lines(log):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with pytest.raises(ReflexarcError, match="ends early"), Capture(log) as kept:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            kept.keep_bytes("imu", bytes(5000), True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
    assert log.read_text().endswith(" R\n") and joined(log, "imu.tty")
