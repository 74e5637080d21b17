"""What the operator's command does to the twin's body, and how much of it real motors get."""

import json

import numpy as np
import pytest

from reflexarc.analysis.replay.replaying import replay
from reflexarc.hil.bench.bench import Bench
from reflexarc.hil.bench.simulated import SimulatedRuntime
from reflexarc.hil.session import TwinSession
from reflexarc.hil.worlds import open_twin
from reflexarc.robot.options import Options
from reflexarc.runtime.control.client import Client
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.command import whole_commands
from reflexarc.runtime.files.policy import load_policy

from support import REMOVE, ROOT, example, true_positions, until_holding

STILL_RAD = 0.06  # it sags a little under the policy's gains
UNDECLARED = {"commands": [{"name": "shoulder"}, {"name": "elbow", "range": [-4, 4]}]}


@pytest.fixture
def quick_arm(arm):
    """Nothing smooths a step in its command."""
    policy = {"action.rate_limit": REMOVE, "start.max_pose_error_rad": 3}
    return arm.edit({"safety.settle_s": 1}, policy)


def from_a_client(session, **named):
    loop = session.loop
    commands = whole_commands(loop.controller.policies.commands, loop.core.spec.name, named)
    loop.controller.set_commands(commands, expires=True)


def elbow_path(session, seconds):
    path = [true_positions(session)[1]]
    session.run(seconds, lambda: path.append(true_positions(session)[1]))
    return np.array(path)


@pytest.mark.parametrize(
    ("declared", "is_kept"),
    [
        ({"name": "head_yaw"}, True),
        ({"name": "vx"}, False),
        ({"name": "vy"}, False),
        ({"name": "yaw_rate"}, False),
        ({"name": "surge", "rest": 0}, False),
        ({"name": "surge", "keep": False}, False),
        ({"name": "height", "rest": 0.3, "keep": True}, True),
        ({"name": "vx", "keep": True}, True),
    ],
)
def test_only_a_velocity_or_a_command_with_its_own_rest_goes_to_rest(arm, declared, is_kept):
    arm.edit(policy={"commands": [declared]})
    assert load_policy(arm.policy).commands[0].keep == is_kept


@pytest.mark.parametrize("event", ["expiry", "park", "switch", "another command"])
def test_a_position_stays_where_it_was_sent(running, quick_arm, event):
    other = quick_arm.policy.with_name("other.toml")
    other.write_text(quick_arm.policy.read_text())
    session = running(quick_arm, "sim", other_policies=[load_policy(other)])
    for _ in range(4):
        from_a_client(session, elbow=-0.8)
        session.run(0.2)
    if event == "park":
        session.order("park")
    elif event == "switch":
        session.switch("other")
    elif event == "another command":
        from_a_client(session, shoulder=0.01)
    assert elbow_path(session, 0.9) == pytest.approx(-0.3, abs=0.06)


@pytest.mark.parametrize("ending", ["park", "stop"])
def test_a_position_from_an_earlier_run_does_not_move_the_next(running, quick_arm, ending):
    session = running(quick_arm, "sim")
    from_a_client(session, elbow=-0.8)
    session.run(1)
    session.order(ending)
    session.run(5, lambda: session.mode != "parking")
    session.order("clear")
    until_holding(session)
    from_a_client(session, shoulder=0)
    session.order("start")
    assert np.ptp(elbow_path(session, 1)) < STILL_RAD


@pytest.mark.parametrize(("waited_s", "elbow_rad"), [(0.2, -0.3), (2, 0.5)])
def test_a_position_sent_before_the_start_counts_only_if_it_is_fresh(arm, waited_s, elbow_rad):
    with arm.session("sim") as session:
        until_holding(session)
        from_a_client(session, elbow=-0.8)
        session.run(waited_s)
        session.order("start")
        assert elbow_path(session, 2)[-1] == pytest.approx(elbow_rad, abs=0.06)


def test_kept_and_forgotten_values_replay_bit_for_bit(quick_arm, tmp_path):
    with quick_arm.session("sim", record=tmp_path / "run.mcap") as session:
        for named in ({"elbow": -0.3}, {"shoulder": 0.1}):
            until_holding(session)
            from_a_client(session, **named)
            session.order("start")
            session.run(1)
            session.order("park")
            session.run(9, lambda: session.mode == "idle")
    result = replay(tmp_path / "run.mcap")
    assert (result["exact"], result["ticks"]["with_policy"] > 100) == (True, True)


def test_a_bench_keeps_a_position_until_it_arms_again(quick_arm):
    pipeline = quick_arm.pipeline()
    runtime = SimulatedRuntime(pipeline, Options())
    bench = Bench(runtime, pipeline.robot, pipeline.policy, "sim")
    bench.start(elbow=-0.8)
    bench.command(shoulder=0.1)
    bench.run(1)
    assert bench.joints["elbow"]["position"] == pytest.approx(-0.3, abs=0.06)
    bench.park()
    bench.start()
    bench.run(1)
    assert bench.joints["elbow"]["position"] == pytest.approx(0.5, abs=0.06)
    bench.close()


def test_the_duck_stops_walking_and_keeps_its_head_when_its_command_expires(running, tmp_path):
    session = running(example("open_duck_mini", tmp_path), "sim")
    from_a_client(session, vx=0.1, head_yaw=0.8)
    session.run(1)
    assert session.pipeline.command.tolist() == [0, 0, 0, 0, 0, 0.8, 0]


def as_if_real(files, **options):
    def opener(pipeline, _, tally, stack):
        return open_twin(pipeline, Options(), tally, stack)

    class RealMotors(Options):
        has_real_motors, real_time = True, False

    return TwinSession(files.pipeline(), RealMotors(**options), opener)


def gate_result(files, **changes):
    pipeline, path = files.pipeline(), files.policy.with_name("gate.json")
    seen = {"labels": pipeline.labels, "low": [-9, -9], "high": [9, 9]}
    result = {"format": 1, "ok": True, "model_sha256": pipeline.digest, "observations": seen}
    path.write_text(json.dumps(result | changes))
    return path


@pytest.mark.parametrize(
    ("gate", "low", "high"),
    [
        (None, -0.5, 0.5),
        ({}, -0.5, 0.5),
        ({"commands": {"shoulder": [-0.2, 1], "elbow": [0, 1]}}, -0.2, 1),
        ({"commands": {"shoulder": [0.3, 0.3]}}, 0, 0.3),
        ({"commands": {"shoulder": [-0.2, 1]}, "ok": False}, -0.2, 0.5),
        ({"commands": {"shoulder": [-2, 2]}, "model_sha256": "another"}, -0.5, 0.5),
    ],
)
def test_real_motors_get_no_more_than_was_declared_or_else_tested(arm, gate, low, high):
    arm.edit(policy=UNDECLARED)
    path = None if gate is None else gate_result(arm, **gate)
    with as_if_real(arm, gate=path, drift_is_optional=True) as session:
        session.set_command([low, -4])
        session.set_command([high, 4])
        for value in (low - 0.01, high + 0.01, 1e9):
            with pytest.raises(InputError, match="Give shoulder its trained `range`"):
                session.set_command({"shoulder": value})


def test_a_client_of_real_motors_is_told_and_held_to_what_was_tested(arm, socket_path):
    gate = gate_result(arm.edit(policy=UNDECLARED), commands={"shoulder": [-0.2, 1]})
    with as_if_real(arm, gate=gate, socket=socket_path), Client(timeout_s=30) as client:
        shoulder = client.status()["commands"]["arm"]["shoulder"]
        assert shoulder["range"] == shoulder["span"] == [-0.2, 1]
        client.command(shoulder=1)
        with pytest.raises(InputError, match="Give shoulder its trained `range`"):
            client.command(shoulder=1.1)


def test_a_twin_may_be_asked_for_more_than_was_tested(arm):
    with arm.edit(policy=UNDECLARED).session("sim") as session:
        session.set_command({"shoulder": 3})


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("examples/**/policy.toml")), ids=lambda path: path.parent.name
)
def test_every_example_declares_its_ranges(path):
    assert all(command.is_bounded for command in load_policy(path).commands)
