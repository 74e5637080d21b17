import json

import pytest
from mcap.writer import Writer

from reflexarc.runtime.telemetry.recording import METADATA_NAME, read_recording

from support import ROOT, Files, until_running


@pytest.fixture(scope="session")
def record():
    def run(files, path, seconds, command=None, fault=None, world="wire", **options):
        with files.session(world, record=path, **options) as session:
            until_running(session, command)
            if fault:
                session.inject(fault)
            session.run(seconds)
            if session.mode == "running":
                session.order("park")
                session.run(10, lambda: session.mode == "idle")
        return path

    return run


@pytest.fixture(scope="session")
def two_wheeler():
    return Files(ROOT / "examples/balancer/robot.toml", ROOT / "examples/balancer/policy.toml")


@pytest.fixture(scope="session")
def drive(record, two_wheeler, tmp_path_factory):
    return record(two_wheeler, tmp_path_factory.mktemp("drive") / "drive.mcap", 3, {"vx": 0.4})


@pytest.fixture(scope="session")
def mishap(record, two_wheeler, tmp_path_factory):
    """A wheel stops answering, three seconds in."""
    path = tmp_path_factory.mktemp("mishap") / "mishap.mcap"
    return record(two_wheeler, path, 5, {"vx": 0.4}, "silent:left_wheel@3")


@pytest.fixture
def rewrite(tmp_path):
    """A copy of a recording. `change` edits each message, and drops it by returning False."""

    def write(source, change=lambda topic, message: None, name="copy.mcap", **about):
        recording, channels, log_ns = read_recording(source), {}, 0
        with (tmp_path / name).open("wb") as file:
            (writer := Writer(file, chunk_size=1 << 15)).start()
            writer.add_metadata(METADATA_NAME, recording.about | about)
            for attached, text in recording.files.items():
                writer.add_attachment(0, 0, attached, "application/toml", text.encode())
            for topic, message in recording.messages():
                log_ns = message["time_ns"] if topic == "/loop" else log_ns
                if change(topic, message) is not False:
                    if topic not in channels:
                        channels[topic] = writer.register_channel(topic, "json", 0)
                    data = json.dumps(message, separators=(",", ":")).encode()
                    writer.add_message(channels[topic], log_ns, data, log_ns)
            writer.finish()
        return tmp_path / name

    return write


@pytest.fixture
def as_real(rewrite):
    """What a real robot would have recorded, had it moved like the emulated one."""

    def write(source, only=None, name="real.mcap", **about):
        def change(topic, message):
            if message.get("event") == "device" and (only is None or message["name"] in only):
                message["origin"] = "real"
            return topic != "/twin"

        return rewrite(source, change, name, **{"world": "hardware", "clock": "real"} | about)

    return write
