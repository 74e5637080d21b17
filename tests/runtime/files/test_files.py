import contextlib
import tomllib

import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

from reflexarc.runtime import rotations
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.policy import load_policy, parse_policy
from reflexarc.runtime.files.robot import load_robot, parse_robot
from reflexarc.runtime.files.toml_file import resolve_path, write_atomically
from reflexarc.runtime.policy.pipeline import Pipeline

from support import REMOVE


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": REMOVE}, "put `format = 1`"),
        ({"format": 2}, "Upgrade reflexarc"),
        ({"safety.stopp": "damp"}, "safety: unknown key 'stopp'. Did you mean 'stop'"),
        ({"safety.stop": REMOVE}, "safety.stop: is missing"),
        (
            {"safety.stop": "brake"},
            "safety.stop: should be 'damp', 'hold' or 'release', not 'brake'",
        ),
        ({"joints.elbow.max_torque_nm": "15"}, "joints.elbow.max_torque_nm: should be a number"),
        ({"joints.elbow.max_torque_nm": -1}, "max_torque_nm: should be greater than 0"),
        ({"joints.elbow.max_torque_nm": float("nan")}, "max_torque_nm: should be a finite"),
        ({"joints.elbow.range_rad": [2, -2]}, r"range_rad: write it as \[low, high\]"),
        ({"joints.elbow.range_rad": [-90, 90]}, "Is it in degrees"),
        ({"joints.elbow.range_rad": REMOVE}, "either `range_rad`, or `continuous"),
        ({"joints.elbow.rest_rad": 3}, "must lie within"),
        ({"joints.elbow.rest_rad": REMOVE}, "would drop its load"),
        ({"timing.delay_s": 0.01}, r"in the policy file's \[timing\]"),
        ({"timing.core": 1.5}, "should be a whole number"),
        ({"joints.elbow.id": 1}, "shoulder already has id 1"),
        ({"joints.elbow.id": REMOVE}, "needs its `id`"),
        ({"joints.elbow.bus": "cam"}, "no bus is named 'cam'"),
        ({"joints.elbow.sign": 2}, "sign: should be 1 or -1"),
        ({"defaults.knee*": {"gear": 2}}, r"nothing is named 'knee\*'"),
        ({"defaults.*.geer": 2}, "unknown key 'geer'. Did you mean 'gear'"),
        ({"buses.other": {"channel": "can0"}}, "is the same as buses.can"),
        ({"buses.can.baud": 9600}, "give `channel` for a CAN bus"),
        ({"sensors.elbow": {"type": "contact"}}, "a joint has the same name"),
        ({"sensors.imu": {"type": "imu", "device": "hipnuc", "bus": "can"}}, "how it is mounted"),
        ({"sensors.imu": {"type": "imu", "mounting": ["left", "forward", "up"]}}, "right-handed"),
    ],
)
def test_a_wrong_robot_file_is_refused_with_the_file_and_key(arm, changes, message):
    with pytest.raises(InputError, match=message) as refusal:
        load_robot(arm.edit(changes).robot)
    assert str(refusal.value).startswith(str(arm.robot))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"joints": ["elbow", "elbow"]}, "'elbow' appears twice"),
        ({"default_pose": [0]}, "has 1 values, but needs 2"),
        ({"default_pose": {"elbow": 0}}, "has no value for shoulder"),
        ({"gains.kp": {"*": 1, "elbw": 2}}, "Did you mean 'elbow'"),
        ({"gains.kp": {"e*": 1, "?*": 2}}, "has no effect"),
        ({"gains.kp": -1}, "gains.kp: should be greater than or equal to 0"),
        ({"timing.delay_s": 17}, "not 17. The unit is the second"),
        ({"timing.bus_rate_hz": 200}, r"in the robot file's \[timing\]"),
        ({"action.chunk": 16}, r"write it as \{ steps = 16 \}"),
        ({"gains.kp": 0}, "does nothing with kp = 0"),
        ({"action.mode": "velocity"}, "has no position target"),
        ({"action.mode": {"*": "pos"}}, "action.mode.shoulder: should be 'position'"),
        ({"observation.history": {"length": 3}}, "history.layout: is missing"),
        ({"commands": [{"name": "vx", "range": [1, 2]}]}, "outside `range`"),
    ],
)
def test_a_wrong_policy_file_is_refused(arm, changes, message):
    with pytest.raises(InputError, match=message):
        load_policy(arm.edit(policy=changes).policy)


def test_swapped_files_are_recognised(arm):
    with pytest.raises(InputError, match="this is a policy file"):
        load_robot(arm.policy)
    with pytest.raises(InputError, match="this is a robot file"):
        load_policy(arm.robot)


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("cp1252", 2)])
def test_another_encoding_is_refused_with_its_line_and_the_fix(arm, encoding, line):
    arm.robot.write_bytes(f"\n# 90°\n{arm.robot.read_text()}".encode(encoding))
    with pytest.raises(InputError, match=f"robot.toml: line {line} is not UTF-8 .* Save the file"):
        load_robot(arm.robot)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-8"])
def test_files_saved_on_windows_read_like_clean_ones(arm, encoding):
    clean = load_robot(arm.robot)
    arm.robot.write_bytes(f"# 90°\n{clean.text}".replace("\n", "\r\n").encode(encoding))
    assert load_robot(arm.robot).joints == clean.joints


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a = = 1", "line 1"),
        ("a =\u00a01".encode(), "Retype its no-break space"),
        (b"\x08\x00\x12", "not a text file"),
        (b"#" * (2 << 20), "larger than"),
        (b"a = " + b"[" * 9999, "not valid TOML"),
    ],
    ids=["syntax", "pasted", "binary", "huge", "nested"],
)
def test_what_is_not_a_settings_file_is_refused(arm, content, message):
    arm.robot.write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_robot(arm.robot)


def test_a_plain_name_beats_a_pattern_wherever_it_stands(arm):
    policy = load_policy(arm.edit(policy={"gains.kp": {"elbow": 5, "*": 7}}).policy)
    assert [joint.kp for joint in policy.joints.values()] == [7, 5]


def test_a_mounting_in_words_turns_the_sensors_axes_into_the_bodys(balancer):
    mounting = load_robot(balancer.robot).sensors["imu"].mounting
    assert rotations.rotate(mounting, (1, 2, 3)) == pytest.approx((2, -1, 3))


def test_paths_are_relative_to_their_file_and_take_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("MODELS", "/opt/models")
    assert resolve_path("a/b.onnx", tmp_path / "policy.toml", "file") == tmp_path / "a/b.onnx"
    assert (
        str(resolve_path("${MODELS}/b.onnx", tmp_path / "policy.toml", "file"))
        == "/opt/models/b.onnx"
    )
    with pytest.raises(InputError, match=r"file: uses \$\{NO_SUCH_THING\}, which is not set"):
        resolve_path("${NO_SUCH_THING}/b.onnx", tmp_path / "policy.toml", "file")


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(InputError, match="cannot write"):
        write_atomically(tmp_path / "taken", b"data")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def places(value):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


words = st.sampled_from(["", "*", "imu", "[", "left_wheel", "phase", "velocity"])
values = st.recursive(
    st.booleans() | st.integers() | st.floats() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=400)
@given(data=st.data(), value=values)
def test_no_value_anywhere_gives_anything_but_a_clear_refusal(balancer, data, value):
    documents = [tomllib.loads(path.read_text()) for path in balancer]
    spots = [spot for document in documents for spot in places(document)]
    table, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    table[key] = value
    robot_text, policy_text = map(tomlkit.dumps, documents)
    with contextlib.suppress(InputError):
        pipeline = Pipeline(
            parse_robot(robot_text, balancer.robot), parse_policy(policy_text, balancer.policy)
        )
        assert pipeline.observation.size == 10


def test_options_that_replace_the_defaults_whole_are_pointed_out(arm):
    arm.edit({"defaults.*.options": {"gain_factor": 1}})
    assert load_robot(arm.robot).notices == ()
    arm.edit({"joints.elbow.options": {"kp_range": 500}})
    assert "elbow has other `options`, so gain_factor" in load_robot(arm.robot).notices[0]
