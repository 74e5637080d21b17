"""The time and memory that `reflexarc report` takes for a long recording of the Go2 at 50 Hz."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import _shared
from mcap.writer import Writer

from reflexarc.runtime.telemetry.recorder import CHUNK_BYTES, METADATA_NAME
from reflexarc.runtime.telemetry.recording import read_recording

COMMAND = [sys.executable, "-m", "reflexarc.cli"]
LAP_NS = 10**10, 2 * 10**10  # the part of the run that is repeated


def lengthen(source, target, minutes):
    """Walking for an hour would take longer than the report, so ten seconds of it come again."""
    recording, laps = read_recording(source), round(minutes * 60e9 / (LAP_NS[1] - LAP_NS[0]))
    ticks = [(json.loads(g["/loop"])["time_ns"], g) for g in recording.groups() if "/loop" in g]
    ticks = [(time_ns, tick) for time_ns, tick in ticks if LAP_NS[0] <= time_ns < LAP_NS[1]]
    with target.open("wb") as long:
        (writer := Writer(long, chunk_size=CHUNK_BYTES)).start()
        writer.add_metadata(METADATA_NAME, recording.about)
        for name, text in recording.files.items():
            writer.add_attachment(0, 0, name, "application/toml", text.encode())
        channels = {topic: writer.register_channel(topic, "json", 0) for topic in ticks[0][1]}
        lap = [
            (channels[topic], time_ns, *times_in(data))
            for time_ns, tick in ticks
            for topic, data in tick.items()
        ]
        for number in range(laps):
            shift_ns = number * (LAP_NS[1] - LAP_NS[0])
            for channel, log_ns, template, times_ns in lap:
                data = (
                    template % tuple([ns + shift_ns for ns in times_ns]) if times_ns else template
                )
                writer.add_message(channel, log_ns + shift_ns, data, log_ns + shift_ns)
        writer.finish()


def times_in(message):
    """Within the lap, a time in nanoseconds has ten or eleven digits, and nothing else has."""
    pattern = rb"(?<=[:,\[])\d{10,11}(?=[,}\]])"
    return re.sub(pattern, b"%d", message), [int(found) for found in re.findall(pattern, message)]


def measure(arguments):
    folder, example = Path(_shared.SCRATCH.name), _shared.ROOT / "examples" / _shared.GO2
    short, long, page = (folder / name for name in ("short.mcap", "long.mcap", "report.html"))
    run = ["run", example / "robot.toml", example / "policy.toml", "--command", "0.5,0,0"]
    subprocess.run(
        [*COMMAND, *run, "--duration", "20", "--record", short], capture_output=True, check=True
    )
    lengthen(short, long, arguments.minutes)
    began_s = time.monotonic()
    command = [*COMMAND, "report", long, "-o", page, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        made, usage = json.load(process.stdout), os.wait4(process.pid, 0)[2]
    return {
        "minutes": round(made["duration_s"] / 60, 1),
        "ticks": made["ticks"],
        "recording_mb": round(long.stat().st_size / 1e6),
        "seconds": round(time.monotonic() - began_s, 1),
        "processor_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_memory_mb": round(usage.ru_maxrss / 1024),
        "page_mb": round(page.stat().st_size / 1e6, 1),
        "twin_windows": min(joint["windows"] for joint in made["twin_error"].values()),
    }


if __name__ == "__main__":
    parser = _shared.parser(__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="the recording's length")
    _shared.report(measure, parser.parse_args())
