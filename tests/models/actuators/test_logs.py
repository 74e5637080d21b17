import contextlib
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexarc.models.actuators.logs.csv_logs import read_csv
from reflexarc.models.actuators.logs.json_logs import read_json
from reflexarc.models.actuators.setup import Setup, load_setup
from reflexarc.runtime.errors import InputError

from motor_bench import RIG, as_csv, read
from support import ROOT

TIMES = np.arange(0, 2, 0.01)
ROWS = np.array([TIMES, np.sin(TIMES) / 2, np.sin(TIMES + 0.1) / 2]).T
PLAIN = as_csv(ROWS)
IN_DEGREES_AND_MS = ROWS * [1000, 180 / np.pi, 180 / np.pi]


@pytest.fixture
def log(tmp_path):
    def write(text, name="run.csv", notices=None, **setup):
        (path := tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        (run,) = read(path, notices=notices, **RIG | setup)
        return run

    return write


def german(text):
    return text.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    ("text", "setup"),
    [
        (german(PLAIN), {}),
        (PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-8-sig"), {}),
        (PLAIN.replace(",", "  "), {}),
        ("\ufeffKnee, second try;;\n;;\n" + german(PLAIN).replace("\n", "\n;;\n", 9), {}),
        ("# " + PLAIN + PLAIN[:21] + "# the end\n", {}),
        ("\n".join(f'"{row}"'.replace(";", '","') for row in german(PLAIN).split()), {}),
        (as_csv(IN_DEGREES_AND_MS, "Time [ms],Position (°),Goal Position (deg)"), {}),
        (as_csv(IN_DEGREES_AND_MS, "t_ms,pos_deg,setpoint_deg"), {}),
        (as_csv(IN_DEGREES_AND_MS), {"angle_unit": "deg", "time_unit": "ms"}),
        (as_csv(ROWS + np.array([1.7e9, 0, 0])), {}),
        (
            as_csv(ROWS[:, ::-1], "b,a,clock"),
            {"columns": {"time": "Clock", "position": "a", "target": "b"}},
        ),
    ],
    ids=range(11),
)
def test_csv_reads_the_same_however_it_was_saved(log, text, setup):
    (trace,) = log(text, **setup).traces.values()
    found = np.array([trace.motion.time_s, trace.motion.position, trace.commands[0]]).T
    assert found == pytest.approx(ROWS, abs=2e-6)


@pytest.mark.parametrize(
    ("header", "joint", "factor"),
    [
        ("time,position_degree,target_degree", "joint", 180 / np.pi),
        ("Time (Seconds),PositionDEG,Target in Degrees", "joint", 180 / np.pi),
        ("time,position/°,target [in deg]", "joint", 180 / np.pi),
        ("time,pos_deg_knee,goal_deg_knee", "knee", 180 / np.pi),
        ("time,position [deg] 2,target [deg] 2", "2", 180 / np.pi),
        ("time,q[2],q_des[2]", "2", 1),
        ("time,position,target\n[s],[deg],[deg]", "joint", 180 / np.pi),
        ("time,position_revolutions,target_revs", "joint", 0.5 / np.pi),
        ("time [s],pos_deg,goal_deg\ns,deg,deg", "joint", 180 / np.pi),
        ("time,position,target\n-,-,-", "joint", 1),
        ("time,position_radian,target", "joint", 1),
        ("time,head_turn.position,head_turn.target", "head_turn", 1),
    ],
)
def test_a_unit_is_understood_wherever_the_header_has_it(log, header, joint, factor):
    run = log(as_csv(ROWS * [1, factor, factor], header), notices=(notices := []))
    trace = run.traces[joint]
    assert (
        pytest.approx(ROWS[:, 1:], abs=1e-5)
        == np.array([trace.motion.position, trace.commands[0]]).T
    )
    assert notices == []


@pytest.mark.parametrize(
    ("heading", "row", "si"),
    [
        ("vel_des_dps", 1, np.pi / 180),
        ("vel_des [rev/s]", 1, 2 * np.pi),
        ("kp [Nm/deg]", 2, 180 / np.pi),
        ("kd_Nms_per_deg", 3, 180 / np.pi),
        ("kd (N m/(rad/s))", 3, 1),
        ("tau_ff_Ncm", 4, 0.01),
        ("tau_ff [mNm]", 4, 0.001),
    ],
)
def test_every_column_is_converted(log, heading, row, si):
    run = log(as_csv(np.c_[ROWS, TIMES * 0 + 1], f"time,position,target,{heading}"))
    assert run.traces["joint"].commands[row] == pytest.approx(si)


@pytest.mark.parametrize(
    ("header", "factors", "cause"),
    [
        ("time,position_counts,target_counts,x", 1, "is in 'counts'"),
        ("time,pos_ticks_1,goal_ticks_1,x", 1, "is in 'ticks'"),
        ("time,position,target,x\ns,mm,mm,", 1, "is in 'mm'"),
        ("time,position,target,tau_ff_mA", 1, "is in 'ma'"),
        ("time,position,target,tau_ff [%]", 1, "is in 'percent'"),
        ("time,position,target,kp [V/rad]", 1, "is in 'v_rad'"),
        ("time,position_deg,target,x", 1, "'target' has none"),
        ("time,position_deg,target_deg,vel_des", 1, "'vel_des' has none"),
        ("# angles in degrees\ntime,position,target,x", 1, "speaks of degrees"),
        ("# unit: revolutions\ntime,position,target,x", 1, "speaks of revolutions"),
        ("time,position,target,x\n# angles in turns", 1, "speaks of turns"),
        ("time,position,target,x", [1, 20, 20, 1], "more than a turn.*--degrees"),
        ("time,position,x,tau_cmd", [1, 200, 1, 1], "very fast in radians.*--degrees"),
        ("time_ms,position,target,x", 1, "only 1e-05 s apart"),
    ],
)
def test_a_unit_that_is_unknown_or_implausible_is_refused(log, header, factors, cause):
    with pytest.raises(InputError, match=cause):
        log(as_csv(np.c_[ROWS, TIMES] * factors, header))


@pytest.mark.parametrize(
    ("header", "factor", "notice"),
    [
        ("time,position_grados,target_grados,x", 1, "'grados' is no known unit"),
        ("time,position,target,tau_ff_ozin", 1, "tau_ff_ozin, so that is left out"),
        ("time,position,target,x", 12, "spans 5.4, which is read as radians"),
    ],
)
def test_what_may_be_another_unit_is_mentioned(log, header, factor, notice):
    log(as_csv(np.c_[ROWS, TIMES] * [1, factor, factor, 1], header), notices=(notices := []))
    assert notice in notices[0]


def test_wide_motion_is_taken_once_it_is_said_to_be_in_radians(log):
    run = log(as_csv(ROWS * [1, 200, 200]), angle_unit="rad", notices=(notices := []))
    assert run.traces["joint"].motion.position == pytest.approx(200 * ROWS[:, 1], abs=1e-6)
    assert notices == []


def test_a_current_is_no_torque(log):
    with pytest.raises(InputError, match="'iq_A' is a current"):
        log(PLAIN.replace("target", "iq_A"), columns={"torque": "iq_A"})


def test_degrees_do_not_pass_for_radians_in_the_other_formats(log, tmp_path):
    rows = (ROWS * [1, 180 / np.pi, 180 / np.pi]).tolist()
    entries = [
        {"timestamp": t, "position": q, "goal_position": g, "torque_enable": 1} for t, q, g in rows
    ]
    with pytest.raises(InputError, match="many turns in radians"):
        log(bam(entries=entries), "run.json")
    (sage := tmp_path / "sage").mkdir()
    (sage / "joint_list.txt").write_text("knee")
    for name, column in ("state_motor.csv", 1), ("control.csv", 2):
        lines = [f"{row[0] * 1e6},[{row[column]}]" for row in rows]
        (sage / name).write_text("\n".join(["timestamp,positions", *lines]))
    with pytest.raises(InputError, match="many turns in radians"):
        read(sage, **RIG)
    (run,) = read(sage, **RIG, angle_unit="deg")
    assert run.traces["knee"].motion.position == pytest.approx(ROWS[:, 1])


def test_marks_between_thousands_are_told_from_decimal_ones(log):
    rows = [f"{1000 * t + 1000:,.0f};{q:.4f};{g:.4f}" for t, q, g in ROWS]
    text = "\n".join(["time [ms];position;target", *rows]).translate(str.maketrans(",.", ".,"))
    assert "1.010;0,0050" in text
    assert log(text).traces["joint"].motion.time_s == pytest.approx(TIMES)


def test_each_joint_of_a_csv_file_is_found_by_its_suffix_or_prefix(log):
    text = as_csv(ROWS[:, [0, 1, 2, 2, 1]], "time,hip.position,hip.target,pos2,tau_cmd2")
    hip, second = (log(text).traces[name] for name in ("hip", "2"))
    assert hip.commands[:, 50] == pytest.approx([ROWS[50, 2], 0, 8, 0.2, 0, 1], abs=1e-6)
    assert second.commands[[2, 4], 50] == pytest.approx([0, ROWS[50, 1]], abs=1e-6)


@pytest.mark.parametrize(
    ("text", "setup", "cause"),
    [
        ("", {}, "is empty"),
        (PLAIN[:21], {}, "has 0 rows"),
        (as_csv(ROWS[:40]), {}, "longest stretch without a gap is 0.39 s"),
        (as_csv(np.vstack([ROWS, ROWS])), {}, "clock runs backwards at line 202, from 1.99 to 0 s"),
        (as_csv(ROWS * [1000, 1, 1]), {}, "10 s apart.*--milliseconds"),
        (as_csv(ROWS * [1, 57, 57]), {}, "many turns in radians.*--degrees"),
        (as_csv(ROWS.round(1)), {}, "more decimals"),
        (PLAIN.replace("position", "position [ticks]"), {}, "is in 'ticks'"),
        (PLAIN.replace("position", "encoder"), {}, "no column for the position.*--column"),
        (PLAIN.replace("target", "volts"), {}, "what the motor was told"),
        (PLAIN, {"columns": {"position": "positoin"}}, "Did you mean 'position'"),
        (PLAIN.replace("0.050000", "oops"), {}, "line 7: 'time' is 'oops'"),
        (PLAIN.replace("0.050000", "#REF!"), {}, "line 7: 'time' is '#REF!'"),
        (PLAIN.replace("0.050000", "inf"), {}, "line 7: the time"),
        (PLAIN.replace(".", ","), {}, "decimal commas"),
        (PLAIN, {"kp": None}, "no gains.*--kp"),
        (PLAIN, {"drive": "voltage"}, "duty_per_count_rad"),
        (PLAIN, {"load": None, "scene": str(ROOT / "tests/robots/arm/scene.xml")}, "--joint"),
    ],
    ids=range(18),
)
def test_a_log_that_cannot_be_used_names_the_cause(log, text, setup, cause):
    with pytest.raises(InputError, match=f"run.csv: .*{cause}"):
        log(text, **setup)


def test_no_window_spans_a_gap_or_a_wrap_and_both_are_mentioned(log):
    times, notices = np.r_[np.arange(0, 1, 0.01), np.arange(1.3, 3.4, 0.01)], []
    rows = np.array([times, np.where(times < 2.345, 3.1, -3.1), 0 * times]).T
    run = log(as_csv(rows).replace("0.200000,3.100000", "0.200000,"), notices=notices)
    assert [window.start_s for window in run.windows()] == pytest.approx([0.1, 1.4, 2.45])
    assert "lack a value are left out: 1, from line 22" in notices[0]
    assert "0.31 s without a sample, from 0.99 s" in notices[1]
    assert "2.34 s into the run. Does the encoder wrap?" in notices[2]


def bam(**changes):
    entries = [
        {"timestamp": t, "position": q, "goal_position": goal, "torque_enable": t < 1}
        for t, q, goal in ROWS.tolist()
    ]
    header = {"mass": 0.4, "length": 0.1, "kp": 100, "vin": 5, "motor": "xl330"}
    return json.dumps(header | {"entries": entries} | changes)


def test_a_bam_log_brings_its_load_its_gain_as_duty_and_its_release(log):
    run = log(bam(), "run.json")
    trace = run.traces["joint"]
    assert trace.drive[:4] == ("xl330", "voltage", 1.0, 5)
    assert (
        pytest.approx(np.array([[0.28774, 0, 0, 1], [0.28774, 0, 0, 0]]))
        == trace.commands[2:, [0, -1]].T
    )
    assert 'mass="0.8"' in run.scene  # the log's own weight, at half its length


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (bam()[:-99], "cut short"),
        (bam(mass="heavy"), "`mass` should be a number"),
        (bam(entries=[{"timestamp": 0}]), "entry 1: `goal_position` is missing"),
        ("[1]", "neither a BAM log"),
    ],
    ids=range(4),
)
def test_a_broken_json_log_names_the_cause(log, text, cause):
    with pytest.raises(InputError, match=cause):
        log(text, "run.json")


def test_a_copy_of_a_log_is_not_counted_twice(tmp_path):
    for name in ("a.csv", "b.csv", ".hidden.csv", "old.actuator.json"):
        (tmp_path / name).write_text(PLAIN)
    assert len(read(tmp_path, notices=(notices := []), **RIG)) == 1
    assert notices == ["b.csv: is left out, since it is a copy of a.csv"]


def test_a_setup_file_is_checked_like_the_others(tmp_path):
    (path := tmp_path / "rig.toml").write_text("format = 1\nknown = { delay_s = 8 }")
    with pytest.raises(InputError, match=r"rig.toml: known: `delay_s` can be 0.075 at most"):
        load_setup(path)


@given(st.text('0123456789.,;\t\n" e-#tq', max_size=60), st.sampled_from(",;\t"))
def test_any_text_is_read_or_refused(body, delimiter):
    with contextlib.suppress(InputError):
        signals = read_csv(delimiter.join(["t", "q", "goal\n"]) + body, Setup(), len).joints[""]
        assert len(signals.time_s) == len(signals.position) <= body.count("\n") + 1


_JSON = st.recursive(
    st.none() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("timestamp"), inner),
    max_leaves=3,
)


@given(st.sampled_from(["mass", "length", "kp", "vin", "entries"]), _JSON)
def test_any_value_in_a_bam_log_is_read_or_refused(key, value):
    with contextlib.suppress(InputError):
        assert list(read_json(bam(**{key: value})).joints) == [""]


def test_no_command_is_dropped_in_silence(log):
    text = as_csv(ROWS[:, [0, 1, 2, 2, 1]], "time,position,ref,tau_ff,knee_position")
    run = log(text, notices=(notices := []), columns={"target": "ref"}, kd=None)
    assert run.traces["joint"].commands[4] == pytest.approx(ROWS[:, 2], abs=1e-6)
    assert "no command is found for knee_position" in notices[0] and "no kd" in notices[1]
    with pytest.raises(InputError, match="position targets and no gains"):
        log(text.replace("ref", "target"), kp=None)
