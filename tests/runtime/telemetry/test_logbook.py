"""A service's recordings, and its journal."""

import io

from reflexarc.runtime.telemetry.journal import Journal
from reflexarc.runtime.telemetry.logbook import recordings_in
from reflexarc.runtime.telemetry.recording import read_recording

from support import until_holding, until_running


def messages(path, topic):
    return [message for _, message in read_recording(path).messages(topic)]


def test_each_arming_has_a_file_and_idle_time_has_none(arm, tmp_path):
    with arm.session("sim", record=tmp_path / "log", record_budget_bytes=10**9) as session:
        for _ in range(2):
            session.run(10)
            until_holding(session)
            session.order("park")
    first, second = recordings_in(tmp_path / "log")
    modes = [tick["mode"] for tick in messages(first, "loop")]
    assert 95 <= modes.index(1) <= 105  # two seconds before, and five after
    assert 245 <= modes[::-1].index(4) <= 255
    assert {e["name"] for e in messages(second, "events") if e["event"] == "device"} == {
        "shoulder",
        "elbow",
    }


def test_a_long_run_keeps_to_the_budget_in_files_that_each_can_be_replayed(arm, tmp_path):
    (folder := tmp_path / "log").mkdir()
    (kept := folder / "the fall.mcap").write_bytes(bytes(500_000))
    with arm.session("sim", record=folder, record_budget_bytes=300_000) as session:
        until_running(session)
        session.run(60)
    paths = recordings_in(folder)
    assert kept.exists()
    assert not paths[0].name.startswith("000001")
    assert sum(path.stat().st_size for path in paths) <= 300_000
    before, after = (messages(path, "policy") for path in paths[-2:])
    assert after[0]["steps"] == before[-1]["steps"] + 1
    assert messages(paths[-1], "pipeline")[0]["memory"][0] == before[-1]["steps"]


def test_a_disk_that_fails_does_not_end_the_recorder(arm, tmp_path, capfd):
    (tmp_path / "log").write_text("a file is in the way")
    with arm.session("sim", record=tmp_path / "log", record_budget_bytes=10**9) as session:
        until_running(session)
    assert session.helpers.recording_summary()["complete"]
    assert capfd.readouterr().err.count("nothing is recorded until the next arming") == 1


def test_the_journal_counts_repeats_and_shows_every_change_of_state():
    journal = Journal(stream := io.StringIO())
    for second in range(700):
        journal.write({"event": "warning", "time_s": second}, f"leg1 is at {60 + second % 9}.5 C")
        journal.sum_up(second)
    journal.write({"event": "warning", "time_s": 700}, "leg2 is at 61 C")
    journal.write({"event": "fault", "time_s": 701}, "FAULT")
    assert [line[:18] for line in stream.getvalue().splitlines()] == [
        "<4>leg1 is at 60.5",
        "<5>600 more times:",
        "<4>leg1 is at 67.5",
        "<4>leg2 is at 61 C",
        "<5>98 more times: ",
        "<3>FAULT",
    ]
