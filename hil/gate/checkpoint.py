"""The finished tasks of a sweep that is under way, so that an interrupted one can go on."""

import contextlib
import json
from typing import Self

from reflexarc.hil.gate.episode import Result
from reflexarc.hil.gate.job import Job
from reflexarc.hil.gate.workers import Task
from reflexarc.runtime.files.cache import cache_folder


class Checkpoint:
    """It is named by the job's digest, so a changed file starts afresh. Without a place to write,
    the sweep only cannot be resumed.
    """

    def __init__(self, job: Job) -> None:
        self._path = cache_folder("gate") / f"{job.digest()[:24]}.jsonl"
        self.done: dict[Task, Result] = {}
        with contextlib.suppress(OSError):
            for line in self._path.read_bytes().splitlines():
                with contextlib.suppress(ValueError, TypeError):  # the last may be cut short
                    task, result = json.loads(line)
                    self.done[tuple(task)] = result

    def add(self, task: Task, result: Result) -> None:
        self.done[task] = result
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                file.write(f"\n{json.dumps([task, result])}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            with contextlib.suppress(OSError):
                self._path.unlink()
