import errno
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexarc.cli.drive import evdev
from reflexarc.cli.drive.controls import Sticks, command_for, parse_axes, past_dead_zone
from reflexarc.cli.drive.driver import Driver
from reflexarc.cli.drive.gamepad import Gamepad
from reflexarc.cli.drive.keyboard import Keyboard
from reflexarc.cli.top.text import to_ansi
from reflexarc.runtime.errors import DeviceError, InputError

from operating import LAYOUTS, FakePad, NotingLink, declared, records

HOLD, LET_GO, PRESS_B, RELEASE_B = (1, 0x136, 1), (1, 0x136, 0), (1, 0x131, 1), (1, 0x131, 0)
FORWARD, CENTRE, DROPPED, REPORT = (3, 1, -32768), (3, 1, 0), (0, 3, 0), (0, 0, 0)
REST = {"vx": 0, "vy": 0, "yaw_rate": 0}
AHEAD = REST | {"vx": pytest.approx(0.6)}


@pytest.fixture
def plug(tmp_path, monkeypatch):
    pads = []

    def ioctl(descriptor, request, answer):
        for pad in pads:
            if pad.inode == os.fstat(descriptor).st_ino:
                return pad.ioctl(request, answer)
        raise OSError(errno.ENOTTY, "not a pad")

    def plug_in(*arguments, **keywords):
        pads.append(FakePad(tmp_path / f"event{len(pads)}", *arguments, **keywords))
        return pads[-1]

    monkeypatch.setattr(evdev, "ioctl", ioctl)
    monkeypatch.setattr(evdev, "FOLDER", tmp_path)
    yield plug_in
    for pad in pads:
        pad.unplug()


class Seat:
    """A driver on a clock of its own."""

    def __init__(self, controls=None, **status):
        self.link, self.now_s, self.stops = NotingLink(**status), 0.0, 0
        self.driver = Driver(self.link, controls or Gamepad(None, 0.15, 2), None, 0.3)
        self.after(0.04)

    def after(self, seconds=0.04, keys=(), step_s=0.04):
        """The last command that was sent, with these keys in each step."""
        for _ in range(round(seconds / step_s)):
            self.now_s += step_s
            self.stops += self.driver.step(keys, self.now_s)
        return self.link.asked[-1][1] if self.link.asked else None

    def shown(self):
        return b"".join(to_ansi(line, 80, "ascii") for line in self.driver.lines(80)).decode()


@pytest.fixture
def driving(plug):
    pad, seat = plug(), Seat()
    pad.report(HOLD, FORWARD)
    assert seat.after() == AHEAD
    yield pad, seat
    seat.driver.controls.close()


def needs_letting_go(pad, seat):
    pad.report((3, 1, -32767))
    assert seat.after(0.6) == REST
    pad.report(LET_GO, CENTRE)
    seat.after()
    pad.report(HOLD, FORWARD)
    return seat.after() == AHEAD


@pytest.mark.parametrize("layout", LAYOUTS)
def test_up_is_forward_and_left_turns_left_on_every_pad_and_triggers_do_nothing(plug, layout):
    pad, seat, (axes, turn) = plug(layout), Seat(), LAYOUTS[layout]
    pad.report(HOLD, *((3, code, high) for code, (rest, low, high) in axes.items() if rest == low))
    assert seat.after() == REST
    pad.report((3, 1, axes[1][1]), (3, turn, axes[turn][1]))
    assert seat.after() == AHEAD | {"yaw_rate": pytest.approx(0.3)}
    pad.report((3, 1, axes[1][2]), (3, turn, axes[turn][2]))
    assert seat.after() == pytest.approx({"vx": -0.15, "vy": 0, "yaw_rate": -0.3})


def test_a_stream_of_bytes_counts_only_in_whole_reports_however_it_is_split(plug):
    pad, seat = plug(), Seat()
    stream = records((4, 4, 0x90005), HOLD, FORWARD, (3, 16, 1), REPORT)
    for byte in stream[:-1]:
        pad.write(bytes([byte]))
        assert seat.after() is None
    pad.write(stream[-1:])
    assert seat.after() == AHEAD


def test_letting_go_of_the_dead_man_sends_rest_once_and_then_nothing(driving):
    pad, seat = driving
    pad.report(LET_GO)
    assert seat.after() == REST
    sent = len(seat.link.asked)
    seat.after(1)
    assert len(seat.link.asked) == sent


def test_a_pad_that_is_held_at_start_up_does_not_drive(plug):
    pad = plug()
    pad.report(HOLD, FORWARD)
    seat = Seat()
    assert (seat.after(1), "let go of LB" in seat.shown()) == (None, True)


def test_a_lost_pad_means_rest_and_is_found_again_under_another_number(driving, plug):
    pad, seat = driving
    pad.unplug()
    assert (seat.after(), "PAD LOST" in seat.shown()) == (REST, True)
    stranger = plug(name="Another")
    assert (seat.after(1), "PAD LOST" in seat.shown()) == (REST, True)
    stranger.unplug()
    (pad := plug()).report(HOLD, FORWARD)
    assert needs_letting_go(pad, seat)


def test_a_dead_node_means_rest(driving, monkeypatch):
    def dead(*_):
        raise OSError(errno.ENODEV, "No such device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "read", dead)
        assert driving[1].after() == REST


def test_dropped_events_mean_rest_and_the_state_is_asked_for_again(driving):
    pad, seat = driving
    pad.write(records(DROPPED))
    assert seat.after() == REST
    pad.write(records(LET_GO, CENTRE, REPORT))  # a part of a report, and untrue
    assert needs_letting_go(pad, seat)


@pytest.mark.parametrize("before", [(), (DROPPED,)])
def test_the_shortest_press_of_the_stop_button_stops(driving, before):
    pad, seat = driving
    pad.write(records(*before, PRESS_B, REPORT, RELEASE_B, REPORT))
    assert (seat.after(0.2), seat.stops) == (REST, 1)


def test_a_stop_press_that_was_dropped_or_came_just_before_a_disconnect_stops(driving):
    pad, seat = driving
    pad.held.add(0x131)
    pad.write(records(DROPPED, REPORT))
    seat.after()
    pad.report(PRESS_B)
    pad.unplug()
    assert (seat.after(0.2), seat.stops) == (REST, 2)


def test_a_pad_out_of_range_drives_on_for_no_longer_than_max_still(driving):
    pad, seat = driving
    assert seat.after(1.9) == AHEAD
    assert seat.after(0.2) == REST
    pad.report((3, 0, 300))
    assert seat.after() == AHEAD


def test_a_client_that_was_frozen_does_not_go_on_with_what_it_finds(driving):
    pad, seat = driving
    assert seat.after(0.5, step_s=0.5) == REST
    assert needs_letting_go(pad, seat)


@pytest.mark.parametrize("change", [{"state": "holding"}, {"policy": "trot"}, {"pid": 2}])
def test_a_stick_that_is_held_through_a_start_a_switch_or_a_restart_makes_no_lurch(driving, change):
    pad, seat = driving
    seat.link.status |= change
    assert seat.after() == REST
    seat.link.status["state"] = "running"
    assert needs_letting_go(pad, seat)


def test_a_refused_command_ends_the_driving(driving):
    pad, seat = driving
    seat.link.error = InputError("out of range")
    seat.after()
    seat.link.error, seat.link.asked = None, []
    pad.report((3, 1, -30000))
    assert seat.after(0.2) is None


def test_speed_goes_in_steps_and_never_beyond_the_policys_range(driving):
    _, seat = driving
    assert seat.after(keys=["+"])["vx"] == pytest.approx(0.8)
    assert seat.after(0.6, ["+"])["vx"] == 2
    assert seat.after(0.6, ["-"])["vx"] == pytest.approx(0.2)


def test_finding_a_pad_says_what_is_wrong(plug, tmp_path):
    sensors = plug(buttons=())
    with pytest.raises(DeviceError, match=r"found no gamepad.*Connect one"):
        Gamepad(None, 0.1, 1)
    with pytest.raises(InputError, match="is no gamepad"):
        Gamepad(sensors.path, 0.1, 1)
    with pytest.raises(InputError, match="is no gamepad"):
        Gamepad(tmp_path, 0.1, 1)
    with pytest.raises(DeviceError, match="Is the pad connected"):
        Gamepad(tmp_path / "none", 0.1, 1)
    plug().is_taken = True
    with pytest.raises(DeviceError, match="End any other program"):
        Gamepad(None, 0.1, 1)
    plug()
    with pytest.raises(InputError, match=r"several gamepads.*event1.*event2"):
        Gamepad(None, 0.1, 1)


def test_a_key_drives_only_while_it_repeats():
    seat = Seat(Keyboard())
    seat.after(keys=["up"])
    assert seat.after(0.5) is None  # a tap, or the delay before the first repeat
    assert seat.after(1, ["up"]) == AHEAD
    assert seat.after(0.2) == AHEAD
    assert seat.after(0.08) == REST
    assert seat.after(0.2, ["j"]) == REST | {"yaw_rate": pytest.approx(0.3)}
    assert seat.after(keys=["k"]) == REST


def test_keys_that_were_held_up_or_pasted_do_not_drive():
    seat = Seat(Keyboard())
    seat.after(keys=["i"] * 30)
    assert (seat.after(1, ["i"]), "let go" in seat.shown()) == (None, True)
    seat.after(1)
    assert seat.after(keys=["i"] * 3) is None
    assert seat.after(0.2, ["i"]) == AHEAD


def test_a_value_that_is_kept_is_sent_as_it_is_even_after_a_stop():
    commands = {"walk": {"vx": declared([-1, 1]), "height": declared([0, 1], 0.5, keep=True)}}
    seat = Seat(Keyboard(), commands=commands, command={"vx": 0, "height": 0.8})
    assert seat.after(0.2, ["i"]) == {"vx": 0.3, "height": 0.8}
    seat.link.status |= {"state": "fault", "command": None}
    assert seat.after() == {"vx": 0, "height": 0.8}


@given(
    st.lists(st.floats(-50, 50), min_size=3, max_size=3).map(sorted),
    st.floats(-2, 2),
    st.floats(0.001, 1),
)
def test_a_stick_stays_in_range_and_its_dead_zone_is_exactly_rest(values, deflection, speed):
    low, rest, high = values
    sticks = Sticks(past_dead_zone(deflection, 0.15))
    (value,) = command_for(
        sticks, ["v", "", ""], speed, {"v": declared([low, high], rest)}, {}
    ).values()
    assert low <= value <= high
    assert (value - rest) * deflection >= 0
    assert value == rest or abs(deflection) > 0.15


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        (None, "say with --axes.*surge"),
        ("surge", "three different"),
        ("surge,surge,", "three different"),
        ("surg,,", "Did you mean 'surge'"),
        ("surge,height,", "'height' that returns to rest"),
    ],
)
def test_bad_axes_are_refused(axes, message):
    commands = {"swim": {"surge": declared(None), "height": declared(None, keep=True)}}
    with pytest.raises(InputError, match=message):
        parse_axes(axes, commands)
