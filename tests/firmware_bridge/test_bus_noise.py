"""Whatever a bus brings, no driver raises or switches a motor on.

Random frames seldom get past a driver's first check. So most of the noise is made of the emulators'
own replies, with absurd values in them and, on a serial line, a sound checksum.
"""

import contextlib
import math
import random
import struct

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from reflexarc.firmware_bridge.dynamixel import protocol as dynamixel
from reflexarc.firmware_bridge.feetech import protocol as feetech
from reflexarc.firmware_bridge.moteus import protocol as moteus
from reflexarc.firmware_bridge.transports import can_frame
from reflexarc.runtime.errors import RefusedError

from families import CAN_FAMILIES, SERVOS, each, light_arm
from set_up import is_on_trial
from support import motors, until_holding, until_ready

FLOATS = math.nan, math.inf, -math.inf, 3.4e38, -3.4e38, 1e20, 1e-45, 0.0, -1.0, 1.0, 10.0
WORDS = [struct.pack("<f", value) for value in FLOATS] + [b"\xff" * 4, b"\0\0\0\x80", b"\x08\0\0\0"]
TEXTS = b"nan", b"inf", b"-inf", b"1e308", b"1e-8", b"-1", b"0", b"ERR", b"\xff"


def absurd(data, chance):
    """As long as before, with one field replaced."""
    patch = chance.choice([*WORDS, *(chance.randbytes(size) for size in (1, 1, 1, 2, 4, 8))])
    at = chance.choice([0, 4, chance.randrange(len(data) + 1)])
    return (data[:at] + patch + data[at + len(patch) :])[: len(data)]


def absurd_moteus(data, chance):
    forged = b""
    for s in moteus.parse(data):
        if s.kind is moteus.Kind.REPLY:
            values = [chance.choice(FLOATS) if chance.random() < 0.3 else v for v in s.values]
            forged += moteus.write(moteus.Type.FLOAT, s.register, *values, kind=s.kind)
        elif s.text:
            forged += moteus.text(chance.choice(TEXTS) + b"\r\n", s.kind)
    return moteus.padded(forged[:64])


def tamper_with_can(session, family, chance, strikes):
    wire = session.rig.devices.wires["can"]
    deliver = wire.to_host

    def to_host(frame):
        can_id, data, fd = can_frame.split(frame)
        if strikes():
            is_registers = family == "moteus" and chance.random() < 0.7
            data = (absurd_moteus if is_registers else absurd)(data, chance)
        deliver(can_frame.packed(can_id, data, fd))
        if strikes():  # and a stray one: a near identifier, and perhaps a flag or a wrong length
            can_id ^= chance.randrange(32) << chance.choice([0, 0, 8, 16, 24, 27])
            size = chance.choice([8, 8, chance.randrange(9)])
            deliver(can_frame.packed(can_id, absurd(chance.randbytes(size), chance), fd))

    wire.to_host = to_host


def tamper_with_servos(session, family, chance, strikes):
    def forged(answer, request, said, servo):
        status = chance.choice([0, 0, 0, 0x80, chance.randrange(256)])
        if family == "feetech":
            return feetech.packet(servo, status, absurd(answer[5:-1], chance))
        if request[1] != dynamixel.Instruction.FAST_SYNC_READ:
            return dynamixel.reply(servo, status, absurd(answer[9:-2], chance))
        data = absurd(answer[2 if said else 10 : -2], chance)
        return dynamixel.fast_reply(said, len(request[2]) - 4, servo, status, data)

    for motor in motors(session):

        def receive(request, sent_ns, said, honest=motor.receive, servo=motor.id):
            if (answer := honest(request, sent_ns, said)) and strikes():
                data = answer.data
                junk = data[: chance.randrange(len(data))] + chance.randbytes(
                    chance.randrange(1, 9)
                )
                data = chance.choice([junk, junk + data, *[forged(data, request, said, servo)] * 6])
                return answer._replace(data=data)
            return answer

        motor.receive = receive


def is_on(session):
    return any(motor.running and not is_on_trial(motor) for motor in motors(session))


@pytest.fixture
def files(arm, family):
    return light_arm(arm, family)


def run_in_noise(files, family, seed):
    chance, rate = random.Random(seed), 0.0
    files.edit({"safety.stop": chance.choice(["hold", "damp", "release"])})
    with files.session() as session:
        tamper = tamper_with_servos if family in SERVOS else tamper_with_can
        tamper(session, family, chance, lambda: chance.random() < rate)
        rates = [0, 0.05, 0.3, 1] if seed % 2 else [0]  # a quiet start lets it get further
        for _ in range(4):  # while it is being set up, and afterwards
            rate = chance.choice(rates)
            assert not session.run(0.3, lambda: is_on(session)), seed
        # With orders, motors may come on. Then what was heard goes into commands and stops.
        for order in "clear", "arm", "start", chance.choice(["stop", "park", "release"]), "clear":
            rate = 0
            with contextlib.suppress(RefusedError):
                session.order(order)
            session.run(0.2)
            if session.mode == "arming" and chance.random() < 0.8:  # mostly, let it get going
                session.run(3, lambda: session.mode != "arming")
            elif order != "clear":
                rate = chance.choice([0, 0.1, 0.3, 1])
                session.run(0.1)


@each(*CAN_FAMILIES, *SERVOS)
@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=6, phases=[Phase.generate])
@given(seed=st.integers(0, 1 << 32))
def test_nothing_on_the_bus_makes_a_driver_raise_or_switch_a_motor_on(files, family, seed):
    run_in_noise(files, family, seed)


@pytest.mark.parametrize("code", [math.nan, math.inf])
def test_a_moteus_fault_code_that_is_no_number_is_still_a_fault(arm, code):
    values = dict.fromkeys((1, 2, 3, 0x0D, 0x0E), 0) | {0: moteus.Mode.FAULT, 0x0F: code}
    data = b"".join(moteus.write(3, *pair, kind=moteus.Kind.REPLY) for pair in values.items())
    with light_arm(arm, "moteus").session() as session:
        until_ready(session)
        session.rig.devices.wires["can"].to_host(can_frame.packed(0x200, data, fd=True))
        session.run(0.1)
        assert f"elbow reports fault {code}" in session.loop.core.problem.message


def test_a_faulted_feetech_that_reads_below_zero_can_be_cleared(arm):
    with light_arm(arm, "feetech").session() as session:
        until_holding(session)
        shoulder = motors(session)[0]
        shoulder[feetech.Register.PHASE] |= feetech.COUNTS_TURNS
        shoulder[feetech.Register.OFFSET] = 2000
        session.inject("drive_fault:shoulder")
        session.run(0.3)
        with contextlib.suppress(RefusedError):
            session.order("clear")
        session.run(0.1)
        assert feetech.signed(shoulder[feetech.Register.GOAL_POSITION], 15) < 0
