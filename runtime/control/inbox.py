"""The loop's end of the control socket: at most one small, checked batch in each tick."""

import contextlib
import marshal
import socket

from reflexarc.runtime.errors import RefusedError
from reflexarc.runtime.hal import Problem
from reflexarc.runtime.loop import Loop

MAX_BATCH_BYTES = 1 << 17
_NO_SERVER = Problem("control_lost", "control", "the control server ended, so no order can arrive")


class Inbox:
    """Clients talk to the server process, which alone talks to this."""

    def __init__(self, loop: Loop, channel: socket.socket) -> None:
        self._loop, self._channel = loop, channel
        self._buffer = bytearray(MAX_BATCH_BYTES)
        channel.setblocking(False)

    def __call__(self) -> None:
        try:
            size = self._channel.recv_into(self._buffer)
        except BlockingIOError:
            return
        except OSError:
            size = 0
        if not size:
            self._loop.safety.park_because(_NO_SERVER)
            return
        order, commands, readings = marshal.loads(self._buffer)
        self._loop.set_commands(commands, expires=True)
        for sensor, (values, time_ns) in readings.items():
            self._loop.input.set_reading(sensor, values, time_ns)
        refusal = None
        try:
            match order:
                case ("switch", name):
                    self._loop.switch(name)
                case (name,):
                    self._loop.order(name)
        except RefusedError as error:
            refusal = str(error)
        with contextlib.suppress(OSError):
            self._channel.send(marshal.dumps((refusal, self._loop.tick_ns)))
