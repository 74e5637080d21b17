"""Rollouts as trainers really make them, and as they should not be."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflexarc.hil.preflight.checks import preflight
from reflexarc.models.check.bound_policy import BoundPolicy
from reflexarc.models.check.rollout.file import load_rollout
from reflexarc.models.check.rollout.history import unstack
from reflexarc.runtime import rotations
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.policy import History, load_policy
from reflexarc.runtime.files.robot import load_robot
from reflexarc.runtime.policy.observation import input_order

from support import REMOVE, ROOT, data_folder, example

GO1, LAB, UPKIE = "go1_playground", "g1_rl_lab_history", "upkie_mjlab_wheeled"
LSTM = "g1_rl_gym_lstm"
GYRO, VELOCITY = slice(3, 6), slice(21, 33)  # in the Go1's observation
RANDOM = np.random.default_rng(0)


def recorded(case):
    return dict(np.load(data_folder() / "policies" / case / "reference.npz"))


@pytest.fixture
def check(tmp_path):
    def findings(arrays, case=GO1, **policy):
        files = example(case, tmp_path).edit({"twin": REMOVE}, policy)
        np.savez(path := tmp_path / "rollout.npz", **arrays)
        report = preflight(load_robot(files.robot), load_policy(files.policy), path)
        return {f["subject"]: f for f in report["findings"] if f["level"] != "note"}

    return findings


def says(finding, level, code, words):
    return (finding["level"], finding["code"]) == (level, code) and words in finding["message"]


def test_a_rate_in_the_worlds_frame_is_named(check):
    arrays = recorded(GO1)
    arrays["obs"][:, GYRO] = list(map(rotations.rotate, arrays["base_quat"], arrays["gyro"]))
    assert says(check(arrays)["angular_velocity"], "error", "frame", "the world's frame")


def test_a_trainers_noise_is_no_mistake(check):
    arrays = recorded(GO1)
    arrays["obs"][:, GYRO] += RANDOM.uniform(-0.2, 0.2, (200, 3))
    assert says(check(arrays)["angular_velocity"], "warning", "rollout", "adds noise")


def test_noise_hides_no_wrong_scale(check):
    arrays = recorded(GO1)
    arrays["obs"][:, VELOCITY] = 0.05 * (arrays["joint_vel"] + RANDOM.uniform(-1, 1, (200, 12)))
    assert says(check(arrays)["joint_velocity"], "error", "scale", "0.05")


def test_sampled_actions_are_no_mistake(check):
    arrays = recorded(GO1)
    arrays["action"] += RANDOM.normal(0, 0.3, (200, 12))
    assert says(check(arrays)["rollout"], "warning", "rollout", "exploration noise")


def test_a_delay_in_the_trainer_is_measured(check):
    arrays = recorded(GO1)
    arrays["obs"][2:, VELOCITY] = arrays["joint_vel"][:-2]
    arrays["joint_target"] = np.roll(arrays["joint_target"], 1, axis=0)
    found = check(arrays)
    assert says(found["joint_velocity"], "warning", "delay", "2 steps old")
    assert says(found["action"], "warning", "delay", "1 step after")


def test_a_filter_on_the_targets_is_measured(check):
    arrays = recorded(GO1)
    for earlier, target in zip(arrays["joint_target"], arrays["joint_target"][1:], strict=False):
        target[:] = 0.2 * earlier + 0.8 * target
    assert says(check(arrays)["action"], "error", "mode", "keeping 0.2 of the last")


def test_observations_recorded_after_a_normalizer_are_one_finding(check):
    arrays = recorded(GO1)
    arrays["obs"] = (arrays["obs"] - arrays["obs"].mean(axis=0)) / (
        arrays["obs"].std(axis=0) + 0.01
    )
    found = check(arrays)
    assert found.keys() == {"observation", "network"}
    assert says(found["observation"], "error", "normalizer", "after a normalizer")


def test_the_trainers_heading_is_no_mistake(check):
    arrays = recorded(UPKIE)
    turned = [rotations.multiply(rotations.about_z(2), q) for q in arrays["base_quat"]]
    arrays["base_quat"] = arrays["obs"][:, 6:10] = np.array(turned)
    assert "orientation" not in check(arrays, UPKIE)


def test_changing_commands_show_what_constant_ones_cannot(check):
    arrays = recorded(GO1)
    arrays["command"] = np.repeat(RANDOM.uniform(-1, 1, (4, 3)), 50, axis=0)
    arrays["obs"][:, -3:] = arrays["command"] * [1, 1, 0.25]
    assert says(check(arrays)["command"], "error", "scale", "0.25 for yaw_rate, not 1")


def test_a_rollout_tells_the_terms_of_a_policy_that_has_only_one(check):
    found = check(recorded(GO1), **{"observation.terms": [{"term": "command"}]})
    terms = "linear_velocity", "angular_velocity", "gravity", "joint_position", "previous_action"
    assert all(term in found["observation.terms"]["message"] for term in terms)


def test_the_order_of_its_columns_a_batch_of_one_and_a_second_episode_do_not_matter(check):
    arrays = recorded(GO1)
    names = arrays.pop("joint_names")[::-1].astype("S")
    arrays |= {name: arrays[name][:, ::-1] for name in ("joint_pos", "joint_vel", "joint_target")}
    twice = {name: np.r_[rows, rows][:, None].astype("f4") for name, rows in arrays.items()}
    assert check({**twice, "joint_names": names}) == {}


def test_a_reset_is_seen_though_time_runs_on(check):
    arrays = recorded(LSTM)
    twice = {n: np.r_[rows[:90], rows[:110]] for n, rows in arrays.items() if n != "joint_names"}
    assert check(arrays | twice | {"time": arrays["time"]}, LSTM) == {}


def test_commands_are_matched_by_name_where_the_rollout_has_names(check):
    arrays = recorded(GO1) | {"command_names": ["vx", "vy", "yaw_rate"]}
    commands = [{"name": name} for name in ("vy", "vx", "yaw_rate")]
    assert says(check(arrays, commands=commands)["command"], "error", "order", "vy and vx")


def test_one_reversed_output_is_named_by_its_joint(check):
    arrays = recorded(GO1)
    arrays["action"][:, 4] *= -1
    assert says(check(arrays)["network"], "error", "sign", "FL_thigh_joint, and 1 of 12")


@pytest.mark.parametrize("case", [LAB, LSTM])
def test_a_late_start_is_said_and_is_no_mistake(check, case):
    arrays = recorded(case)
    late = {name: rows if name == "joint_names" else rows[30:] for name, rows in arrays.items()}
    (found,) = check(late, case).values()
    assert says(found, "warning", "rollout", "does not begin at a reset")


def test_observations_and_actions_alone_check_the_history_and_the_network(check):
    arrays = {name: recorded(LAB)[name] for name in ("obs", "action")}
    found = check(arrays, LAB, **{"observation.history.order": "newest_first"})
    assert found.keys() == {"observation.history", "rollout"}
    assert says(found["rollout"], "warning", "rollout", "lacks the measurements")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda a: a.pop("obs"), "no array named 'obs'"),
        (lambda a: a.pop("joint_names"), "joint_names: should be strings"),
        (lambda a: a.update(joint_names=a["joint_names"].astype(object)), "plain array"),
        (lambda a: a.update(joint_names=np.char.upper(a["joint_names"])), "another robot's"),
        (lambda a: a.update(gyro=a["gyro"][:-1]), r"gyro: is \[199, 3\]"),
        (lambda a: a.update(gyro=np.stack([a["gyro"]] * 4, 1)), "one environment"),
        (lambda a: a.update(time=a["time"] % 0.5), "has 25 steps"),
        (lambda a: a.update(base_quat=a["base_quat"] * 0), "unit quaternions"),
        (lambda a: a.update(base_quat=np.roll(a["base_quat"], -1, 1)), "Put w first"),
        (lambda a: a.update(time=a["time"] * 1000), "in seconds"),
        (lambda a: a.update(obs=a["obs"][[-1] * 200]), "never changes"),
        (lambda a: a["obs"].__setitem__((7, 0), np.nan), "step 7 is not finite"),
    ],
)
def test_a_bad_rollout_is_refused_with_its_cause(spoil, words, go2, tmp_path):
    spoil(arrays := recorded("go2_himloco_history"))
    np.savez(path := tmp_path / "rollout.npz", **arrays)
    with pytest.raises(InputError, match=words):
        load_rollout(path, load_robot(go2.robot), load_policy(go2.policy))


@settings(max_examples=40)
@given(
    st.lists(st.integers(1, 6), min_size=2, max_size=5),
    st.builds(
        History,
        length=st.integers(2, 7),
        layout=st.sampled_from(["by_frame", "by_term"]),
        order=st.sampled_from(["newest_first", "oldest_first"]),
        fill=st.sampled_from(["zeros", "first"]),
    ),
)
def test_any_history_is_read_from_the_observations_alone(sizes, history):
    frames = np.random.default_rng(0).normal(size=(40, sum(sizes)))
    past = np.vstack([np.tile(frames[0] * (history.fill == "first"), (history.length, 1)), frames])
    order = input_order(sizes, [history.length] * len(sizes), history)
    stacked = np.array([past[k + history.length :: -1].ravel()[order] for k in range(40)])
    folder = ROOT / "examples/balancer"
    bound = BoundPolicy(load_robot(folder / "robot.toml"), load_policy(folder / "policy.toml"))
    layout, (finding,) = unstack(bound, stacked)
    np.testing.assert_array_equal(stacked[:, layout.newest], frames)
    assert all(str(value) in finding.message for value in history.model_dump().values())
