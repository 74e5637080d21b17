"""Every reader skips what is damaged, names it, and goes on."""

import contextlib
import functools
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap.reader import make_reader

from reflexarc.analysis import baseline
from reflexarc.analysis.replay.replaying import replay
from reflexarc.analysis.report.making import make_report
from reflexarc.hil.actuators.recorded_runs import recorded_runs
from reflexarc.hil.evidence.replaying import Replayer
from reflexarc.hil.evidence.weighing import weigh
from reflexarc.models.quantize.recorded import recorded_observations
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.policy import load_policy
from reflexarc.runtime.files.robot import load_robot
from reflexarc.runtime.telemetry.recording import Damage, read_recording
from reflexarc.training.env.recorded import recorded_starts

from support import ROOT, Files, reflexarc, until_running

BALANCER = Files(ROOT / "examples/balancer/robot.toml", ROOT / "examples/balancer/policy.toml")


def chunks_of(path):
    with path.open("rb") as file:
        return make_reader(file).get_summary().chunk_indexes


def flipped(path, *places, bit=4):
    data = bytearray(path.read_bytes())
    for at in places:
        data[at] ^= 1 << bit
    (copy := path.with_name(f"flipped-{places[0]}.mcap")).write_bytes(data)
    return copy


def without_chunk_at(path, *times_s):
    chunks = chunks_of(path)
    hit = [next(c for c in chunks if c.message_end_time > 1e9 * time_s) for time_s in times_s]
    return flipped(path, *(c.chunk_start_offset + c.chunk_length // 2 for c in hit))


@functools.cache
def groups_of(path):
    return [g for g in read_recording(path, quiet=True).groups() if not isinstance(g, Damage)]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A wheel goes silent at about 11.5 s, and the fault lasts to 15.5 s."""
    path = tmp_path_factory.mktemp("damage") / "run.mcap"
    with BALANCER.session("sim", record=path) as session:
        until_running(session, {"vx": 0.3})
        session.inject("silent:left_wheel@11")
        session.run(15)
    return path


@pytest.fixture(scope="module")
def damaged(whole):
    return without_chunk_at(whole, 3)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(data=st.data())
def test_a_flipped_bit_costs_at_most_one_chunk_and_is_named_only_if_it_does(whole, data):
    chunks, expected = chunks_of(whole), groups_of(whole)
    starts = [c.chunk_start_offset + skip for c in chunks for skip in (0, c.chunk_length)]
    starts += [starts[-1] + chunks[-1].message_index_length, whole.stat().st_size - 60]
    framing = st.builds(int.__add__, st.sampled_from(starts), st.integers(0, 59))
    at = data.draw(framing | st.integers(starts[0], whole.stat().st_size - 1))
    recording = read_recording(copy := flipped(whole, at, bit=data.draw(st.integers(0, 7))), True)
    found = [group for group in recording.groups() if not isinstance(group, Damage)]
    copy.unlink()
    kept = sum(1 for _ in itertools.takewhile(lambda p: p[0] == p[1], zip(found, expected)))  # noqa: B905
    lost = len(expected) - len(found)
    assert found[kept:] == expected[kept + lost :]
    assert lost < 1.5 * len(expected) / (len(chunks) - 1)
    assert len(recording.damage) == (lost > 0)


def test_damage_to_the_head_is_refused_or_changes_no_attached_file(whole):
    files = read_recording(whole).files
    for at in range(0, chunks_of(whole)[0].chunk_start_offset, 7):
        copy = flipped(whole, at)
        with contextlib.suppress(InputError):
            assert read_recording(copy).files.items() <= files.items()
        copy.unlink()
    with pytest.raises(InputError, match=r"damaged or cut short in its copy of robot\.toml"):
        replay(flipped(whole, whole.read_bytes().index(b"max_torque_nm = 2") + 16, bit=0))


def test_zeroed_sectors_and_a_power_cut_are_both_named(whole, tmp_path):
    data, chunks = bytearray(whole.read_bytes()), chunks_of(whole)
    begin, end = chunks[1].chunk_start_offset - 50, chunks[2].chunk_start_offset + 50
    data[begin:end] = bytes(end - begin)
    (path := tmp_path / "both.mcap").write_bytes(data[: chunks[5].chunk_start_offset + 99])
    recording = read_recording(path)
    last_ns = [loop["time_ns"] for _, loop in recording.messages("/loop")][-1]
    hole, cut = recording.damage
    edges_s = chunks[1].message_start_time / 1e9, chunks[2].message_end_time / 1e9
    assert (hole.begin_s, hole.end_s) == pytest.approx(edges_s, abs=0.03)
    assert str(cut) == f"cut short at {last_ns / 1e9:.2f} s"


def test_the_report_finds_the_fault_behind_the_damage(whole, tmp_path):
    made = make_report(without_chunk_at(whole, 0, 9), tmp_path / "page.html", Replayer)
    assert (made["fault"]["code"], made["whole"], len(made["damage"])) == ("stale_joint", False, 2)
    page = (tmp_path / "page.html").read_text()
    assert "damaged from its start to" in page and "a tick came late" not in page


@pytest.mark.parametrize("how", ["fault", "cut"])
def test_a_report_that_missed_the_fault_does_not_say_that_there_was_none(whole, tmp_path, how):
    path = without_chunk_at(whole, 11.5)
    if how == "cut":
        path.write_bytes(whole.read_bytes()[: chunks_of(whole)[3].chunk_start_offset])
    made = make_report(path, tmp_path / "page.html", Replayer)
    words = {"fault": "a fault that began in a part that cannot be read", "cut": "cut short"}
    assert made["fault"] is None and words[how] in made["headline"]
    assert "no fault" not in (tmp_path / "page.html").read_text().lower()


@pytest.mark.parametrize("time_s", [0, 3, 7])
def test_the_replay_goes_on_from_the_next_bookmark(whole, time_s):
    result = replay(without_chunk_at(whole, time_s))
    assert (result["ok"], result["whole"], len(result["damage"])) == (True, False, 1)
    assert result["ticks"]["recorded"] - result["ticks"]["compared"] < 5 * 50
    assert [fault["code"] for fault in result["faults"]] == ["stale_joint"]


def test_only_a_whole_replay_is_called_bit_for_bit(whole, damaged):
    assert replay(whole)["whole"]
    said = reflexarc("replay", damaged).stdout
    assert "Only part of the run" in said and "damaged from" in said and "bit for bit" not in said


def test_a_switch_of_policy_that_was_lost_is_no_difference(arm, tmp_path):
    other = arm.policy.with_name("other.toml")
    other.write_text(arm.policy.read_text().replace('name = "arm"', ""))
    options = {"record": tmp_path / "run.mcap", "other_policies": [load_policy(other)]}
    with arm.session("sim", **options) as session:
        until_running(session)
        session.run(4)
        session.switch("other")
        switched_s = session.time_s
        session.run(9)
    result = replay(without_chunk_at(tmp_path / "run.mcap", switched_s))
    assert result["ok"] and result["ticks"]["with_policy"] > 250


def test_the_readers_that_learn_use_what_follows_the_damage_and_name_it(whole, caplog):
    path = without_chunk_at(whole, 5)
    robot, policy = load_robot(BALANCER.robot), load_policy(BALANCER.policy)
    amounts = [
        lambda path: len(list(baseline._seconds(read_recording(path)))),
        lambda path: len(recorded_starts(robot, policy, [path])),
        lambda path: sum(map(len, recorded_observations(path, policy, 10))),
    ]
    for amount in amounts:
        assert 0.65 < amount(path) / amount(whole) < 1
    (entry,) = json.loads(json.dumps(weigh(robot, [path])))["recordings"]
    assert entry["damage"][0]["begin_s"] < 5 < entry["damage"][0]["end_s"]
    (warning,) = caplog.messages
    assert f"{path} is damaged from" in warning


def test_an_actuator_log_keeps_its_topics_in_step_across_the_damage(arm, tmp_path):
    with arm.session("sim", record=tmp_path / "run.mcap") as session:
        until_running(session)
        for step in range(20):
            session.set_command([0.2 * (step % 2), 0.1 * (step % 3)])
            session.run(0.5)
    paths, notes = (tmp_path / "run.mcap", without_chunk_at(tmp_path / "run.mcap", 4)), []
    before, after = (recorded_runs(path, notes.append)[0].traces["shoulder"] for path in paths)
    assert after.motion.time_s[-1] == before.motion.time_s[-1]
    assert (after[2][:, -100:] == before[2][:, -100:]).all()
    assert any("gap" in note for note in notes)


@pytest.mark.parametrize("which", [1, -1])
def test_a_chunk_that_is_missing_without_a_trace_is_damage(whole, which):
    chunk, data = chunks_of(whole)[which], whole.read_bytes()
    end = chunk.chunk_start_offset + chunk.chunk_length + chunk.message_index_length
    (copy := whole.with_name("short.mcap")).write_bytes(
        data[: chunk.chunk_start_offset] + data[end:]
    )
    result = replay(copy)
    assert (result["ok"], result["whole"], len(result["damage"])) == (True, False, 1)


def test_a_chunk_that_is_there_twice_is_read_once(whole):
    chunk, data = chunks_of(whole)[1], whole.read_bytes()
    end = chunk.chunk_start_offset + chunk.chunk_length + chunk.message_index_length
    (copy := whole.with_name("long.mcap")).write_bytes(
        data[:end] + data[chunk.chunk_start_offset :]
    )
    assert groups_of(copy) == groups_of(whole)
