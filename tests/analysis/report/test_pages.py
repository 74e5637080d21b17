import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote

import numpy as np
import pytest

from reflexarc.analysis.blocks import Reader
from reflexarc.analysis.report.envelope import BINS, Envelope
from reflexarc.analysis.report.making import make_report
from reflexarc.analysis.report.markup import number
from reflexarc.analysis.report.summary import RecordingSummary
from reflexarc.cli.twin import open_twin
from reflexarc.hil.gate.settings import Settings
from reflexarc.hil.gate.sweep import run_gate
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.telemetry.logbook import recordings_in
from reflexarc.runtime.telemetry.recording import read_recording

from support import reflexarc, until_running

MARKUP = "</title><img src=x onerror=alert(1)><script>document.body.remove()</script>"


@pytest.fixture
def report(tmp_path):
    def make(source, **options):
        made = make_report(source, tmp_path / "report.html", open_twin, **options)
        return json.loads(json.dumps(made, allow_nan=False)), (tmp_path / "report.html").read_text()

    return make


def with_markup(topic, message):
    if message.get("event") == "fault":
        message["message"] = MARKUP


def test_a_clean_run_has_every_part_and_needs_no_network(report, drive):
    made, page = report(drive)
    assert (made["headline"], made["origin"], made["counts"]) == ("No fault", "emulated", False)
    assert {
        "Motion",
        "Limits that acted",
        "Timing",
        "Temperature and supply",
        "Twin against robot",
    } < set(re.findall("<h2>(.*?)</h2>", page))
    assert "no evidence about the real robot" in page
    assert not re.search(r"https?:|src=|href=|url\(|\bnan\b", page)


def test_it_begins_with_the_first_fault_and_names_what_came_before(report, mishap, rewrite):
    made, page = report(rewrite(mishap, lambda _, message: message.get("event") != "inject"))
    assert made["fault"]["subject"] == "left_wheel"
    assert re.search(r"<h1>Fault at [\d.]+ s: left_wheel", page)
    assert re.findall("<h2>(.*?)</h2>", page)[0] == "The seconds before"
    first = made["clues"][[c["text"].startswith("left_wheel") for c in made["clues"]].index(True)]
    assert "stopped answering" in first["text"]
    assert 0 < made["fault"]["time_s"] - first["time_s"] < 0.2


def test_it_says_what_to_check_and_draws_no_silent_motor(report, mishap):
    made, page = report(mishap)
    assert made["check"].startswith("Check the power, connectors and cable of left_wheel")
    assert page.index(made["check"]) < page.index("<h2>")
    assert not any("right_wheel" in clue["text"] for clue in made["clues"])
    (summary := RecordingSummary(Reader(read_recording(mishap)))).read()
    for signal in ("velocity", "torque", "temperature"):
        (time_s, left, _), (_, right, _) = (summary.envelope.band(signal, i) for i in (0, 1))
        late = time_s > made["fault"]["time_s"] + 0.05
        assert np.isnan(left[late]).all() and np.isfinite(right[late]).sum() > 10


def test_a_dead_bus_is_not_blamed_on_one_motor(report, record, two_wheeler, tmp_path):
    made, _ = report(record(two_wheeler, tmp_path / "bus.mcap", 1.5, fault="unplug:wheels@1"))
    assert made["check"].startswith("Every motor on the bus 'wheels' went silent")


def test_a_fall_begins_with_its_push_and_not_with_one_that_it_rode_out(
    report, two_wheeler, tmp_path
):
    with two_wheeler.session("sim", record=tmp_path / "fall.mcap") as session:
        until_running(session)
        session.inject("push@4,vx=0.3", "push@7,vy=3")
        session.run(8)
    made, page = report(tmp_path / "fall.mcap")
    assert made["fault"]["code"] == "tilt" and "the body" in made["first_sign"]
    assert made["clues"][0]["text"] == "injected: push@7,vy=3"
    assert "injected: push@4" in page and 'class="blamed"' not in page


def test_a_fall_that_no_guard_noticed_is_the_headline(report, drive, rewrite):
    def tip(topic, message, now={}):  # noqa: B006
        now.update(message if topic == "/loop" else {})
        if topic == "/sensors" and now["time_ns"] >= 2e9:
            message["imu"].update(qw=0.707, qx=0.707, qy=0, qz=0)

    made, _ = report(rewrite(drive, tip))
    assert made["headline"] == "It fell at 2.00 s"
    assert any("leant over" in clue["text"] for clue in made["clues"])


def test_a_real_robot_is_called_real(report, drive, as_real):
    made, page = report(as_real(drive))
    assert made["counts"]
    assert "The robot was real" in page


def test_a_recording_cut_anywhere_opens_or_says_why_not(report, drive, rewrite, tmp_path):
    data, cut, ticks = (
        rewrite(drive, robot_path="/moved/robot.toml").read_bytes(),
        tmp_path / "cut.mcap",
        [],
    )
    for share in (0.15, 0.4, 0.8):
        cut.write_bytes(data[: int(share * len(data))] + bytes(100))
        made, page = report(cut)
        assert not made["whole"]
        assert "cut short" in page
        ticks.append(made["ticks"])
    assert 0 < ticks[0] < ticks[1] < ticks[2]
    for size in (5, 200, 3000):
        cut.write_bytes(data[:size])
        with pytest.raises(InputError, match=r"cut short|not a reflexarc recording"):
            report(cut)


def test_a_services_file_that_begins_in_mid_life_opens(report, two_wheeler, tmp_path):
    with two_wheeler.session(
        "sim", record=tmp_path / "log", record_budget_bytes=1 << 20
    ) as session:
        session.run(6)
        until_running(session)
        session.run(1)
    made, _ = report(recordings_in(tmp_path / "log")[0])
    assert made["duration_s"] < 4 < made["close_up_s"]
    assert (made["origin"], len(made["twin_error"])) == ("simulated", 2)


def test_the_twin_is_left_out_with_a_reason_until_robot_finds_it(
    report, drive, rewrite, two_wheeler, arm
):
    moved = rewrite(drive, robot_path="/moved/robot.toml")
    made, page = report(moved)
    assert "--robot" in made["twin_left_out"]
    assert "Left out" in page
    assert len(report(moved, robot=two_wheeler.robot)[0]["twin_error"]) == 2
    with pytest.raises(InputError, match="does not suit"):
        report(moved, robot=arm.robot)


def test_it_needs_no_mujoco(report, drive, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert "reflexarc[sim]" in report(drive)[0]["twin_left_out"]


def test_a_number_that_rounds_to_a_thousand_has_no_exponent():
    assert [number(value) for value in (999.4, 999.6, -999.6)] == ["999", "1,000", "-1,000"]


def test_one_ticks_spike_and_a_gap_survive_in_an_hour():
    time_s, envelope = np.arange(180_000) * 0.02, Envelope()
    values = np.zeros((len(time_s), 1))
    values[100_001], values[7] = 5, -3
    for rows in np.array_split(np.r_[:150_000, 152_000:180_000], 1200):
        envelope.add(time_s[rows], {"torque": values[rows]})
    at_s, low, high = envelope.band("torque")
    assert len(at_s) <= BINS
    assert (np.nanmin(low), np.nanmax(high), np.isnan(at_s).sum()) == (-3, 5, 1)
    assert at_s[np.nanargmax(high)] == pytest.approx(2000, abs=envelope.bin_s)


def test_a_gates_page_has_its_verdict_and_each_failures_replay(
    report, two_wheeler, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    settings = Settings.parse({"episodes": 6, "duration_s": 2, "ranges": {"push_m_s": [0, 8]}})
    gate = run_gate(two_wheeler.pipeline(), settings, with_margins=False, processes=1)
    (tmp_path / "gate.json").write_text(json.dumps(gate | {"policy": MARKUP}))
    made, page = report(tmp_path / "gate.json")
    assert made["headline"] == f"Failed: only {gate['passed']} of 6 episodes passed"
    assert "simulation only" in page
    assert all(failure["replay"] in page for failure in gate["failures"])
    assert "<img" not in page


def test_bad_input_is_named_and_costs_no_file(report, drive, two_wheeler, tmp_path):
    (other := tmp_path / "other.json").write_text('{"format": 1, "ok": true}')
    for source, options, words in (
        (tmp_path / "absent", {}, "cannot read"),
        (tmp_path, {}, "not a plain file"),
        (two_wheeler.robot, {}, "neither a recording"),
        (other, {}, "neither a recording"),
        (other, {"video_s": 1}, "no recording"),
        (drive, {"at_s": 99}, "runs from 0.00 to"),
    ):
        with pytest.raises(InputError, match=words):
            report(source, **options)
    with pytest.raises(InputError, match="is one of the files that are read"):
        make_report(drive, drive, open_twin)


def test_a_video_shows_the_measured_pose_and_moves(drive, as_real, tmp_path, monkeypatch):
    av = pytest.importorskip("av")
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    page = tmp_path / "run.html"
    result = reflexarc("report", as_real(drive), "-o", page, "--video-length", 0.15, "--json")
    if "needs OpenGL" in result.stderr:
        pytest.skip("needs OpenGL: apt install libosmesa6")
    with av.open(json.loads(result.stdout)["video"]) as video:
        frames = [frame.to_ndarray(format="gray") for frame in video.decode(video=0)]
    assert len(frames) == 4
    assert frames[0].std() > 10
    assert (frames[0] != frames[-1]).any()
    assert "data:video/mp4" in page.read_text()


def test_a_browser_draws_it_and_shows_markup_as_text(report, mishap, rewrite, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    report(rewrite(mishap, with_markup))
    # From a frame around it, since the page itself lets no other script run.
    (
        tmp_path / "frame.html"
    ).write_text("""<iframe src="report.html" width="400" height="900" onload="
        const page = this.contentDocument, plot = page.querySelector('.plot');
        const clientX = plot.getBoundingClientRect().left + 50;
        plot.dispatchEvent(new PointerEvent('pointermove', {bubbles: true, clientX}));
        document.body.textContent = encodeURIComponent(JSON.stringify({
            headline: page.querySelector('h1').innerText, images: page.images.length,
            drawn: plot.querySelector('path.ink').getBoundingClientRect().width,
            overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
            cursor: plot.querySelector('.cursor').textContent}))"></iframe>""")
    quiet = "gpu quic background-networking component-update sync"
    flags = [f"--disable-{each}" for each in quiet.split()] + ["--no-sandbox"] * (os.geteuid() == 0)
    flags += ["--headless", "--no-first-run", "--allow-file-access-from-files", "--dump-dom"]
    command = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", tmp_path / "frame.html"]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    seen = json.loads(unquote(re.search("<body>(.*?)</body>", dom, re.S)[1]))
    assert seen["headline"].endswith(MARKUP)
    assert (seen["images"], seen["overflow"]) == (0, 0)
    assert seen["drawn"] > 200
    assert re.fullmatch(r"[\d.]+ s", seen["cursor"])
