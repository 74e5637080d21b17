"""The emulator under mjbots's own client, and the traps of the real controller."""

import asyncio
import math

import can
import moteus
import pytest
from moteus import Mode, Register
from moteus.transport_device import Frame, TransportDevice

from witnesses import ELBOW, CanDesk, can_vectors

KP_NM_TURN, KD_NM_S_TURN = 4, 0.05  # as it is configured
SPRING = {"kp_scale": 10 * math.tau / KP_NM_TURN, "kd_scale": 0.5 * math.tau / KD_NM_S_TURN}
PLAIN = SPRING | {"velocity_limit": -1, "accel_limit": -1, "watchdog_timeout": math.nan}
_FIELDS = "arbitration_id", "data", "is_extended_id", "is_fd", "bitrate_switch"


class Adapter(TransportDevice):
    """Beneath the client's transport, in virtual time."""

    def __init__(self, desk):
        super().__init__()
        self._desk = desk

    async def transaction(self, requests, **_):
        for request in requests:
            fields = {name: getattr(request.frame, name) for name in _FIELDS}
            fields["data"] = fields["data"].ljust(self._round_up_dlc(len(fields["data"])), b"\x50")
            self._desk.bus.send(can.Message(**fields))
            for message in self._desk.heard(0.001):
                frame = Frame(**{name: getattr(message, name) for name in _FIELDS}, channel=self)
                assert request.frame_filter(frame)
                request.responses.append(frame)


class Client:
    """Runs each of the controller's coroutines to its end."""

    def __init__(self, desk, runner):
        self.controller = moteus.Controller(ELBOW, transport=moteus.Transport(Adapter(desk)))
        self.run = runner.run

    def __getattr__(self, name):
        return lambda **values: self.run(getattr(self.controller, name)(**values))

    def status(self):
        values = self.query().values
        return values[Register.MODE], values[Register.FAULT]

    def say(self, line, **options):
        stream = moteus.Stream(self.controller, use_flow_control=False)
        return self.run(asyncio.wait_for(stream.command(line, **options), 20))


@pytest.fixture
def desk(arm):
    return CanDesk(arm, "moteus")


@pytest.fixture
def client(desk):
    with asyncio.Runner() as runner:
        yield Client(desk, runner)


def test_the_client_moves_and_reads_it_in_turns_with_gains_as_multiples(desk, client):
    assert client.set_position(position=-0.125, feedforward_torque=0.3, **PLAIN) is None
    desk.wait(0.04)
    turns_s = client.query().values[Register.VELOCITY]
    assert turns_s * math.tau == pytest.approx(desk.truth()[1], abs=0.3) and turns_s < -0.5
    desk.load(1)
    desk.wait(2)
    assert desk.truth() == pytest.approx((-math.tau / 8 + 1.3 / 10, 0, -1), abs=0.02)
    values = client.query().values
    assert values.pop(Register.POSITION) * math.tau == pytest.approx(desk.angle, abs=0.002)
    expected = {0x00: Mode.POSITION, 0x02: 0, 0x03: -1, 0x0D: 48, 0x0E: 30, 0x0F: 0}
    assert values == pytest.approx(expected, abs=0.05)
    assert client.set_stop(query=True).values[Register.MODE] == Mode.POSITION  # from before it
    desk.wait(0.004)
    assert (client.status(), desk.truth()[2]) == ((Mode.STOPPED, 0), 0)


def test_the_client_reads_and_changes_the_configuration(desk, client):
    question = b"conf get servo.pid_position.kp"
    assert float(client.say(question, allow_any_response=True)) == KP_NM_TURN
    client.say(b"conf set servo.pid_position.kp 8")
    client.set_position(position=1, kd_scale=0, maximum_torque=9, accel_limit=-1, kp_scale=0.5)
    desk.wait(0.003)
    assert desk.truth()[2] == pytest.approx(4, rel=0.01)
    desk.inject("reboot:elbow", 0.5)
    assert float(client.say(question, allow_any_response=True)) == KP_NM_TURN
    with pytest.raises(moteus.CommandError):
        client.say(b"conf get nonsense")


def test_golden_questions_get_replies_that_the_client_understands(desk):
    frames = {name: (can_id, data) for name, can_id, data, *_ in can_vectors("moteus", 26)}
    (reply,) = desk.send(*frames["query"], is_fd=True)
    assert (reply.arbitration_id, reply.is_extended_id, reply.is_fd) == (0x100, False, True)
    theirs = frames["reply_overvoltage"][1]  # which is at 48 V too
    assert (reply.data[3:5], reply.data[17:21]) == (theirs[3:5], theirs[17:21])
    assert reply.data[22:] == theirs[22:]
    (reply,) = desk.send(*frames["read_versions"], is_fd=True)
    assert moteus.parse_registers(reply.data).response == {0x101: 0x010100, 0x102: 5}
    assert {m.arbitration_id for m in desk.send(*frames["discover"], is_fd=True)} == {0x100, 0x200}
    assert desk.send(*frames["prefix_query"], is_fd=True) == []


@pytest.mark.parametrize(("mode_comes_first", "torque_nm"), [(True, 1), (False, 0)])
def test_writing_the_mode_resets_the_rest_of_the_command(desk, client, mode_comes_first, torque_nm):
    data = client.controller.make_position(feedforward_torque=1).data
    desk.send(ELBOW, data if mode_comes_first else data[3:] + data[:3], is_fd=True)
    desk.wait(0.002)
    assert desk.truth()[2] == pytest.approx(torque_nm, abs=0.02)


@pytest.mark.parametrize(("position", "reached"), [(None, 0), (math.nan, 0.1 * math.tau)])
def test_an_omitted_position_means_zero_and_nan_means_stay(desk, client, position, reached):
    for target in 0.1, position:
        client.set_position(position=target, **PLAIN)
        desk.wait(1.5)
    assert desk.angle == pytest.approx(reached, abs=0.01)


def test_a_timeout_damps_and_latches_until_a_stop_and_queries_do_not_put_it_off(desk, client):
    client.set_position(position=0)
    desk.wait(0.09)
    assert client.status() == (Mode.POSITION, 0)
    desk.wait(0.02)
    client.set_position(position=0.1, **PLAIN | {"kd_scale": 3})  # only that scale counts
    desk.load(0.05)
    desk.wait(0.3)
    _, speed, torque = desk.truth()
    assert client.status() == (Mode.TIMEOUT, 0)
    assert torque == pytest.approx(-speed * 3 * KD_NM_S_TURN / math.tau, rel=0.05) and torque < 0
    client.set_stop()
    client.set_position(position=0.1, **PLAIN)
    desk.wait(1.5)
    assert desk.angle == pytest.approx(0.1 * math.tau, abs=0.01)


@pytest.mark.parametrize(("limit", "first_nm"), [(None, 0), (-1, 0.05 * math.tau * 10)])
def test_by_default_a_target_is_approached_along_a_trajectory(desk, client, limit, first_nm):
    client.set_position(position=0.05, **PLAIN | {"accel_limit": limit, "kd_scale": 0})
    desk.wait(0.002)
    assert desk.truth()[2] == pytest.approx(first_nm, abs=0.05)
    client.set_position(position=0.05, **PLAIN | {"accel_limit": limit})
    desk.wait(1.5)
    assert desk.angle == pytest.approx(0.05 * math.tau, abs=0.01)


def test_a_nan_that_has_no_meaning_does_not_reach_the_twin(desk, client):
    client.set_position(position=0.1, velocity=math.nan, feedforward_torque=math.nan, **PLAIN)
    desk.wait(1.5)
    assert desk.angle == pytest.approx(0.1 * math.tau, abs=0.01)


def test_its_target_moves_on_between_frames(desk, client):
    client.set_position(position=0, velocity=0.2, **PLAIN)
    desk.wait(1)
    assert desk.angle == pytest.approx(0.2 * math.tau, abs=0.02)


def test_a_fault_code_may_only_name_a_limit_and_a_real_one_latches(desk, client):
    client.set_position(position=0.2, maximum_torque=0.1, **PLAIN)
    desk.wait(0.02)
    assert (client.status(), desk.truth()[2]) == ((Mode.POSITION, 102), pytest.approx(0.1))
    desk.inject("drive_fault:elbow")
    client.set_position(position=0.2, **PLAIN)
    desk.wait(0.01)
    assert (client.status(), desk.truth()[2]) == ((Mode.FAULT, 33), 0)
    client.set_stop()
    assert client.status() == (Mode.STOPPED, 0)


def test_it_will_not_start_outside_its_position_limits(client):
    client.say(b"conf set servopos.position_max 0.01")
    client.set_output_exact(position=0.25)
    client.set_position(position=0)
    assert client.status() == (Mode.FAULT, 39)


def built(arm, **emulator):
    return CanDesk(arm, "moteus", {"joints.elbow.emulator": emulator})


@pytest.mark.parametrize(("firmware", "turns_s"), [("0.1-20241114", -0.5), ("0.1-20250327", 0)])
def test_old_firmware_runs_away_from_a_damper_with_negative_limits(arm, firmware, turns_s):
    desk = built(arm, firmware=firmware)
    with asyncio.Runner() as runner:
        Client(desk, runner).set_position(position=math.nan, **PLAIN | {"kp_scale": 0})
    desk.wait(0.5)
    assert desk.truth()[1] == pytest.approx(turns_s * math.tau, rel=0.15, abs=0.01)


@pytest.mark.parametrize(("firmware", "turns"), [("0.1-20241114", 0), ("0.1-20250327", 0.1)])
def test_old_firmware_never_reaches_a_target_with_negative_limits(arm, firmware, turns):
    desk = built(arm, firmware=firmware)
    with asyncio.Runner() as runner:
        Client(desk, runner).set_position(position=0.1, **PLAIN)
    desk.wait(1.5)
    assert desk.angle == pytest.approx(turns * math.tau, abs=0.02)


@pytest.mark.parametrize("is_extended", [False, True])
def test_a_standard_frame_is_obeyed_whatever_the_prefix(arm, is_extended):
    desk = built(arm, stored={"prefix": 5})
    data = moteus.Controller(ELBOW).make_position(feedforward_torque=1).data
    desk.send(ELBOW, data, is_fd=True, is_extended_id=is_extended)
    assert desk.elbow.running != is_extended


@pytest.mark.parametrize(
    ("emulator", "fault"), [({"factory": True}, 36), ({"stored": {"bemf_feedforward": 1}}, 47)]
)
def test_one_that_is_not_set_up_faults_at_its_first_command(arm, emulator, fault):
    with asyncio.Runner() as runner:
        client = Client(built(arm, **emulator), runner)
        client.set_position(position=0, **PLAIN)
        assert client.status() == (Mode.FAULT, fault)


@pytest.mark.parametrize(
    ("stored", "torque_nm"), [({"max_position_slip": 0.01}, 0.63), ({"position_max": 0.02}, 1.26)]
)
def test_a_slip_or_a_position_limit_weakens_its_spring(arm, stored, torque_nm):
    desk = built(arm, stored=stored)
    with asyncio.Runner() as runner:
        Client(desk, runner).set_position(position=0.08, **PLAIN | {"kd_scale": 0})
    desk.wait(0.002)
    assert desk.truth()[2] == pytest.approx(torque_nm, abs=0.05)
