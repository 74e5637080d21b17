"""One contract for every backend, and what each world refuses."""

import contextlib
import json

import pytest

from reflexarc.hil.run import run
from reflexarc.robot.options import Options
from reflexarc.runtime.errors import InputError

from support import PATIENT, REMOVE, emulated_hardware, example, until_holding

WORLDS = {
    "sim": {"on": "sim"},
    "wire": {"on": "wire"},
    "sim in real time": {"on": "sim", "realtime": True},
    "wire in real time": {"on": "wire", "realtime": True},
    "hardware, on an emulator's ports": {"on": "hardware"},
}


@pytest.mark.parametrize("world", WORLDS)
def test_every_backend_reads_drives_and_lets_go(arm, world):
    imu = {
        "type": "imu",
        "device": "hipnuc",
        "bus": "line",
        "mounting": ["left", "up", "forward"],
        "max_age_s": 5,
    }
    arm.edit(
        PATIENT
        | {
            "sensors.imu": imu,
            "buses.line": {"port": "unused", "baud": 460800},
            "safety.max_tilt_rad": 3,
        }
    )
    with contextlib.ExitStack() as stack:
        if WORLDS[world]["on"] == "hardware":
            stack.enter_context(emulated_hardware(arm))
        session = stack.enter_context(arm.session(**WORLDS[world]))
        state = session.pipeline.state
        until_holding(session)
        session.run(0.5)
        assert state.position == pytest.approx([-0.3, 0.5], abs=0.06)
        assert state.torque == pytest.approx([6.4, 2.8], abs=0.4)
        assert state.sensors["imu"][7:] == pytest.approx([-3.3, 0, 9.2], abs=0.5)
        assert set(session.loop.origins.values()) == {"simulated" if "sim" in world else "emulated"}
        session.order("park")
        assert session.run(10, lambda: session.mode == "idle" and not state.enabled.any())
        assert state.position == pytest.approx([-1.57, 0], abs=0.05)


def test_a_seed_reproduces_a_wire_run_bit_for_bit(balancer, tmp_path):
    def recorded(seed, name):
        summary = run(
            balancer.pipeline(),
            Options(on="wire", seed=seed, duration_s=2, record=tmp_path / name),
            {"vx": 0.5},
        )
        assert json.loads(json.dumps(summary, allow_nan=False))["ok"]
        return (tmp_path / name).read_bytes()

    assert recorded(3, "a.mcap") == recorded(3, "b.mcap") != recorded(4, "c.mcap")


def test_hardware_refuses_an_input_that_only_the_simulator_gives(tmp_path):
    with pytest.raises(InputError, match=r"sensors\.base_velocity: is sim_only"):
        example("go1_playground", tmp_path).session("hardware")


@pytest.mark.parametrize("world", ["wire", "hardware"])
def test_a_joint_without_a_device_never_falls_back_to_simulation(arm, world):
    with pytest.raises(InputError, match=r"joints\.shoulder: has no `device`"):
        arm.edit({"defaults.*.device": REMOVE, "defaults.*.bus": REMOVE}).session(world)
