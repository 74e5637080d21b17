import numpy as np
import pytest

from reflexarc.hil.run import run
from reflexarc.robot.options import Options
from reflexarc.runtime.errors import InputError
from reflexarc.training.env import TwinEnv, TwinVectorEnv
from reflexarc.training.env.setup import set_up

from support import ROOT, Files


@pytest.fixture(scope="module")
def flight(tmp_path_factory):
    """At 0.6 m/s on a slow bus, with a slow IMU and a wheel that is silent for a moment."""
    files = Files.copy(ROOT / "examples/balancer", tmp_path_factory.mktemp("flight") / "robot")
    files.edit({"sensors.imu.rate_hz": 60, "sensors.imu.emulator.stored.rate_hz": 60})
    files.edit({"buses.wheels.bitrate": 250_000})
    options = Options(on="wire", duration_s=6, record=files.robot.with_name("flight.mcap"))
    summary = run(files.pipeline(), options, [0.6, 0, 0], ["silent:left_wheel@4.49+0.02"])
    assert summary["ok"], summary["faults"] + summary["violations"]
    return options.record, summary


def test_starts_have_the_speed_and_the_timing_of_the_recording(balancer, flight):
    setup, latency_ms = set_up(*balancer, recordings=[flight[0]]), flight[1]["latency_ms"]["p50"]
    late = setup.recorded[len(setup.recorded) // 2 :]
    assert np.median([np.hypot(*start.qvel[:2]) for start in late]) == pytest.approx(0.6, abs=0.05)
    assert np.median([start.qpos[2] for start in late]) == pytest.approx(0.07, abs=0.003)
    columns = zip(*(start.timing for start in late), strict=True)
    late_ms, imu_age_ms, is_stale = map(np.concatenate, columns)
    assert latency_ms > 2 and np.median(late_ms) == pytest.approx(latency_ms, abs=0.2)
    assert imu_age_ms.max() > 10
    assert is_stale[:, 0].any() and not is_stale[:, 1].any()
    assert setup.scenario.ranges["delay_ms"].low == pytest.approx(latency_ms, abs=0.2)


@pytest.mark.parametrize("options, share", [({}, 0.1), ({"recorded_share": 0.5}, 0.5)])
def test_the_stated_share_of_episodes_starts_there(balancer, flight, options, share):
    env = TwinVectorEnv(*balancer, num_envs=200, recordings=[flight[0]], **options)
    _, info = env.reset(seed=0)
    recorded = np.array([episode.is_recorded for episode in env.fleet.episodes.values()])
    assert recorded.mean() == pytest.approx(share, abs=0.06)
    assert info["base"][recorded, 0].mean() > 0.3
    assert not info["base"][~recorded, 0].any()


def test_such_an_episode_keeps_the_recorded_timing(balancer, flight):
    env = TwinEnv(*balancer, recordings=[flight[0]], recorded_share=1, randomize="none")
    start = next(s for s in env.fleet.setup.recorded if s.timing.is_stale[3, 0])

    def seen_with(**timing):
        env.fleet.setup.recorded[:] = [start._replace(timing=start.timing._replace(**timing))]
        env.reset(seed=0)
        return np.array([env.step(np.array([0.2, 0.2]))[0] for _ in range(4)])

    seen, zeros = seen_with(), 0 * start.timing.late_ms
    assert seen[2, 6] == seen[1, 6] and seen[2, 7] != seen[1, 7]  # the silent wheel, and the other
    assert not np.allclose(seen_with(late_ms=zeros)[:, 6:8], seen[:, 6:8])
    fresh = seen_with(imu_age_ms=zeros)
    assert np.array_equal(fresh[:, 6:8], seen[:, 6:8]) and not np.allclose(fresh[:, 4], seen[:, 4])


def test_a_recording_of_another_robot_or_of_no_policy_is_refused(balancer, flight):
    options = Options(on="wire", duration_s=0.1, record=balancer.robot.with_name("short.mcap"))
    run(balancer.pipeline(), options)
    with pytest.raises(InputError, match="Record a longer run"):
        set_up(*balancer, recordings=[options.record])
    with pytest.raises(InputError, match="is of the robot 'balancer'"):
        set_up(*balancer.edit({"name": "other"}), recordings=[flight[0]])
