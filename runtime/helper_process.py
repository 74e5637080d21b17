"""Starting a helper process, and being one.

A helper gets its settings as a line of JSON on standard input, and answers with one line when
it is ready. Its input then stays open as a lifeline: it ends when the parent does, however.
"""

import json
import os
import select
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import Any, Self

from reflexarc.runtime.errors import DeviceError, InputError, ReflexarcError

LIFELINE = 0  # the helper's descriptor that turns readable when the parent has gone
_START_S = 60.0
Settings = dict[str, Any]


class HelperProcess:
    def __init__(self, what: str, command: Sequence[str], descriptors: Sequence[int]) -> None:
        self.what = what
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=descriptors,
            start_new_session=True,  # Ctrl-C is for the loop, which needs its helpers to park
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            bufsize=0,
        )

    @classmethod
    def start(cls, module: str, settings: Settings, descriptors: Sequence[int] = ()) -> Self:
        """Run a module that calls `serve`."""
        helper = cls(module.rpartition(".")[2], [sys.executable, "-P", "-m", module], descriptors)
        helper.tell(settings)
        return helper

    def tell(self, settings: Settings) -> None:
        assert self.process.stdin
        self.process.stdin.write(json.dumps(settings).encode() + b"\n")

    def wait_until_ready(self) -> Settings:
        assert self.process.stdout
        answered = select.select([self.process.stdout], [], [], _START_S)[0]
        if not (line := self.process.stdout.readline() if answered else b""):
            raise DeviceError(f"the {self.what} process did not start. See its output above.")
        answer: Settings = json.loads(line)
        if "error" in answer:
            raise (InputError if answer["bad_input"] else DeviceError)(answer["error"])
        return answer

    def close(self, patience_s: float = 10.0) -> None:
        assert self.process.stdin
        assert self.process.stdout
        self.process.stdin.close()
        try:
            self.process.wait(patience_s)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.process.stdout.close()


def serve(start: Callable[[Settings], tuple[Settings, Callable[[], None]]]) -> None:
    """A helper's main. `start` returns the answer for the parent, and the work to do next."""
    for number in signal.SIGTERM, signal.SIGABRT:  # systemd sends them to all; the lifeline rules
        signal.signal(number, signal.SIG_IGN)
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # whatever a library prints must not pass for the answer
        if not (line := sys.stdin.buffer.readline()):
            return
        try:
            answer, work = start(json.loads(line))
        except ReflexarcError as error:
            answers.write(
                json.dumps({"error": str(error), "bad_input": isinstance(error, InputError)}) + "\n"
            )
            return
        answers.write(json.dumps(answer) + "\n")
    work()


def parent_has_gone(wait_s: float) -> bool:
    return bool(select.select([LIFELINE], [], [], wait_s)[0])
