"""From a file to its report."""

import base64
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reflexarc.analysis.blocks import Reader
from reflexarc.analysis.report import gate_page
from reflexarc.analysis.report.flight_page import flight_page
from reflexarc.analysis.report.markup import Html, tag
from reflexarc.analysis.report.summary import Survey
from reflexarc.hil.evidence.opengl import choose_opengl
from reflexarc.hil.evidence.report_twin import compare, open_twin
from reflexarc.models.progress import Progress, Quiet
from reflexarc.runtime.errors import InputError, require_extra
from reflexarc.runtime.files.outputs import REPORT, VIDEO, check_output, write_output
from reflexarc.runtime.files.toml_file import read_text
from reflexarc.runtime.telemetry.recording import read_recording

if TYPE_CHECKING:
    from reflexarc.hil.evidence.replaying import Replayer

MAX_GATE_BYTES = 256 << 20
_MAX_EMBEDDED_BYTES = 20 << 20
_VIDEO_AFTER_S = 2.0
_NEITHER = "is neither a recording nor a gate's result. Make one with `run --record` or `gate -o`."


def make_report(
    source: Path,
    output: Path,
    *,
    robot: Path | None = None,
    at_s: float | None = None,
    video_s: float | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """With `video_s`, a video of up to that length is in the page and beside it."""
    check_output(output, REPORT, [source])
    if _head(source).startswith(b"\x89MCAP"):
        text, found = _of_recording(source, output, robot, at_s, video_s, progress or Quiet())
    elif robot or at_s is not None or video_s:
        raise InputError(f"{source} is no recording, which --robot, --at and --video need.")
    else:
        text, found = _of_gate(source)
    write_output(output, REPORT, text)
    return {"ok": True, "report": str(output), **found}


def _head(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file. Name one file.")
    try:
        with path.open("rb") as file:
            return file.read(64)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None


def _of_gate(path: Path) -> tuple[bytes, dict[str, Any]]:
    try:
        text = read_text(path, MAX_GATE_BYTES) if b"{" in _head(path) else ""
        if (gate := json.loads(text))["format"] > gate_page.FORMAT:
            raise InputError(f"{path} was written by a newer release. Upgrade reflexarc.")
        page, found = gate_page.gate_page(gate)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise InputError(f"{path} {_NEITHER}") from None
    return page, {"kind": "gate", **found}


def _of_recording(
    path: Path,
    output: Path,
    robot: Path | None,
    at_s: float | None,
    video_s: float | None,
    progress: Progress,
) -> tuple[bytes, dict[str, Any]]:
    reader, movie = Reader(read_recording(path, quiet=True)), output.with_name(f"{output.stem}.mp4")
    if video_s:
        require_extra("sim", "mujoco")
        require_extra("video", "av")
        check_output(movie, VIDEO, [path])
        choose_opengl()
    progress.begin("reading the recording")
    twin, survey, video = open_twin(reader, robot), Survey(reader, at_s=at_s), None
    if not isinstance(twin, str):
        survey.floats, survey.height_at = twin.twin.floats, twin.poser.height_at
    elif video_s:
        raise InputError(f"--video needs the twin's scene: {twin}.")
    survey.read(progress.advance)
    progress.begin("replaying it on the twin")
    comparison, errors = compare(survey, twin)
    if video_s and not isinstance(twin, str):
        video = _film(twin, survey, video_s, movie, progress)
    text, found = flight_page(survey, comparison, video)
    return text, {"kind": "recording", **found, **errors, "video": str(movie) if video else None}


def _film(
    twin: "Replayer", survey: Survey, length_s: float, path: Path, progress: Progress
) -> Html:
    """It ends a little after the close-up's moment, unless there is room for more."""
    from reflexarc.hil.evidence.video import FPS, render

    whole, after_s = survey.envelope, min(_VIDEO_AFTER_S, length_s / 3)
    begin_s = max(min(survey.close_up.time_s + after_s, whole.end_s) - length_s, whole.begin_s)
    end_s = min(begin_s + length_s, whole.end_s)
    progress.begin(f"rendering {begin_s:.1f} to {end_s:.1f} s", round((end_s - begin_s) * FPS))
    data = render(twin, survey.reader, (begin_s, end_s), progress.advance)
    write_output(path, VIDEO, data)
    if len(data) > _MAX_EMBEDDED_BYTES:
        return tag("p.note", f"The video is too large for this page. It is in {path.name}.")
    return tag("video", src=f"data:video/mp4;base64,{base64.b64encode(data).decode()}", controls="")
