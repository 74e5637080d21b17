import hashlib
import json
import shutil
from types import SimpleNamespace

import pytest

from reflexarc.analysis.blocks import RUNNING, Reader
from reflexarc.analysis.sampling import MOST_SEGMENTS, Sampler
from reflexarc.hil.evidence.weighing import weigh
from reflexarc.models.actuators.model_file import SHIPPED
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import load_robot
from reflexarc.runtime.telemetry.recording import read_recording

CHECKED = "checked against real recordings"


def weighed(files, *recordings):
    return json.loads(json.dumps(weigh(load_robot(files.robot), recordings), allow_nan=False))


def errors(evidence):
    return {name: joint["mae_mrad"] for name, joint in evidence["twin_error"].items()}


def test_without_recordings_it_is_simulation_only(two_wheeler):
    assert weighed(two_wheeler)["verdict"] == "simulation only"


@pytest.mark.parametrize(
    ("about", "origin"),
    [
        ({}, "emulated"),
        ({"world": "hardware", "clock": "real"}, "emulated"),
        ({"world": "sim"}, "simulated"),
    ],
)
def test_emulated_and_simulated_motors_never_count(two_wheeler, drive, rewrite, about, origin):
    evidence = weighed(two_wheeler, rewrite(drive, **about))
    assert (evidence["verdict"], evidence["twin_error"]) == ("simulation only", {})
    assert evidence["recordings"][0]["origin"] == origin
    assert evidence["recordings"][0]["why_not"] == f"its motors were {origin}"


def test_devices_that_did_not_say_what_they_are_do_not_count(two_wheeler, drive, rewrite):
    path = rewrite(drive, lambda _, m: m.get("event") != "device", world="hardware", clock="real")
    assert "does not say" in weighed(two_wheeler, path)["recordings"][0]["why_not"]


def test_a_real_balancer_counts_once_and_gives_an_error_for_each_wheel(two_wheeler, drive, as_real):
    path = as_real(drive)
    evidence = weighed(two_wheeler, path, shutil.copy(path, path.with_name("again.mcap")))
    first, second = evidence["recordings"]
    assert (evidence["verdict"], first["origin"], first["counts"]) == (CHECKED, "real", True)
    assert first["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert "copy" in second["why_not"]
    for wheel in ("left_wheel", "right_wheel"):
        found = evidence["twin_error"][wheel]
        assert found["windows"] >= 8
        assert found["mae_mrad"] < 5 < 100 < found["stay_put_mrad"]


def test_only_the_real_joints_of_a_mixed_bench_count(two_wheeler, drive, as_real):
    evidence = weighed(two_wheeler, as_real(drive, ["left_wheel"], world="wire"))
    assert evidence["recordings"][0]["origin"] == "mixed"
    assert list(evidence["twin_error"]) == ["left_wheel"]
    assert evidence["not_measured"] == {"right_wheel": "its motor was not real"}


def test_another_robots_recording_does_not_count(arm, drive, as_real):
    path = as_real(drive)
    assert "'balancer', and not 'arm'" in weighed(arm, path)["recordings"][0]["why_not"]
    assert (
        "other joints" in weighed(arm.edit({"name": "balancer"}), path)["recordings"][0]["why_not"]
    )


def test_a_recording_that_a_fit_has_used_does_not_count_under_any_name(balancer, drive, as_real):
    path, model = as_real(drive), json.loads((SHIPPED / "ak80-6.actuator.json").read_text())
    model["motors"] = model["motors"][:1]
    model["data"][0]["sha256"] = hashlib.sha256(path.read_bytes()).hexdigest()
    balancer.robot.with_name("wheel.json").write_text(json.dumps(model))
    evidence = weighed(balancer.edit({"joints.left_wheel.actuator": "wheel.json"}), path)
    assert evidence["verdict"] == "simulation only"
    assert evidence["recordings"][0]["why_not"] == "the actuator model wheel.json was fitted on it"


def test_a_robot_that_never_moved_checks_nothing(two_wheeler, drive, as_real, rewrite):
    idle = rewrite(
        drive, lambda topic, message: message.update(mode=0) if topic == "/loop" else None
    )
    evidence = weighed(two_wheeler, as_real(idle))
    assert evidence["verdict"] == "simulation only"
    assert "armed" in evidence["recordings"][0]["why_not"]


def test_a_walking_robots_stiff_knee_shows_and_its_model_mends_that(go2, record, as_real, tmp_path):
    plain = load_robot(go2.robot)
    go2.edit({"joints.FL_calf_joint.actuator": {"coulomb_nm": 2.0, "delay_s": 0.01}})
    path = as_real(record(go2, tmp_path / "walk.mcap", 4, {"vx": 0.5}, world="sim"))
    without, modelled = errors(weigh(plain, [path])), errors(weighed(go2, path))
    assert len(without) == len(modelled) == 12
    assert max(without, key=without.get) == "FL_calf_joint"
    assert without["FL_calf_joint"] > 4 * modelled["FL_calf_joint"]
    assert max(modelled.values()) < 10


def test_a_robot_that_hangs_is_replayed_hanging(balancer, as_real, tmp_path):
    with balancer.session(record=tmp_path / "hung.mcap") as session:
        session.rig.lift()
        session.run(1)
        session.order("arm")
        session.run(2.5)
    evidence = weighed(balancer, as_real(tmp_path / "hung.mcap"))
    assert max(errors(evidence).values()) < 5


def test_a_long_recording_is_sampled_evenly_and_few_blocks_are_parsed(drive):
    ticks, parsed = next(Reader(read_recording(drive)).blocks()).ticks, []

    class Block(SimpleNamespace):
        modes = frozenset({RUNNING})

        @property
        def ticks(self):
            parsed.append(self.number)
            (numbered := ticks.rows(ticks.mode == RUNNING)).time_s[:] = self.number
            return numbered

    sampler = Sampler()
    for number in range(1200):
        sampler.offer(Block(number=number))
    assert [segment.time_s[0] for segment in sampler.segments()] == list(range(0, 1200, 128))
    assert len(parsed) < 5 * MOST_SEGMENTS


def test_what_is_no_recording_is_refused(two_wheeler):
    with pytest.raises(InputError, match="not a reflexarc recording"):
        weighed(two_wheeler, two_wheeler.robot)
