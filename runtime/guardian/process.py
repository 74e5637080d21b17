"""The guardian process: it stops the motors when the loop dies or hangs.

It runs as a bare script, with nothing imported but a few standard modules, and knows no protocol.
The loop keeps the stop, as ready-made frames for the ports that both hold, in shared memory.
"""

import ctypes
import errno
import marshal
import mmap
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator

# The shared memory: three 64-bit words, a mutex, then two slots, so that one is always whole.
FED_NS, SLOT, ALIVE_NS = range(3)  # SLOT is 1 or 2, or 0 while there is nothing to stop
SLOT_BYTES = 1 << 16
MEMORY_BYTES = 3 * SLOT_BYTES

LIFELINE = 0  # the loop holds the other end of our input
Frames = list[tuple[int, bytes]]  # a descriptor, and one frame for it
# How long the first frames are repeated, those frames, and the ones with which to end.
StopSequence = tuple[float, Frames, Frames]
PAUSE, PAUSE_S = b"", 0.0003  # in a frame's place: a wait, for a port that never says it is full

_REPEAT_EVERY_S = 0.02
_FINAL_REPEATS = 5  # nothing is read back, so losses are covered by repeating
_QUEUE_WAIT_S = 0.0003
_QUEUE_TRIES = 6
_LOOK_EVERY_NS = 50_000_000
_DYING_NS = 10_000_000
_MUTEX_BYTES = 64
_held: set["Pulse"] = set()  # libc links held mutexes together, so none may be unmapped


def send_stop(sequence: StopSequence, write: Callable[[int, bytes], object]) -> Iterator[float]:
    """Send the stop. Yields each time to wait, in seconds, so that any clock can drive it."""
    duration_s, first, final = sequence
    rounds = [first] * round(duration_s / _REPEAT_EVERY_S) + [final] * _FINAL_REPEATS
    for frames in rounds:
        yield from _send_once(frames, write)


def _send_once(frames: Frames, write: Callable[[int, bytes], object]) -> Iterator[float]:
    dead = set()  # for this round: one bad bus must not hold up the others
    for descriptor, frame in frames:
        if frame == PAUSE:
            yield PAUSE_S
            continue
        for _ in range(0 if descriptor in dead else _QUEUE_TRIES):
            try:
                write(descriptor, frame)
                break
            except OSError:
                yield _QUEUE_WAIT_S
        else:
            dead.add(descriptor)
    yield _REPEAT_EVERY_S


class _Writer:
    """A serial port may take only part of a frame. The next one would then run into that part."""

    def __init__(self) -> None:
        self._rests: dict[int, bytes] = {}

    def __call__(self, descriptor: int, frame: bytes) -> None:
        if rest := self._rests.get(descriptor):
            self._rests[descriptor] = rest = rest[os.write(descriptor, rest) :]
            if rest:
                raise BlockingIOError
        self._rests[descriptor] = frame[os.write(descriptor, frame) :]

    def forget(self, descriptor: int) -> None:
        self._rests.pop(descriptor, None)


def _reaches_all(sequence: StopSequence) -> bool:
    """Not a port that has been unplugged, until the loop has opened it again."""
    descriptors, ports = {descriptor for descriptor, _ in sequence[1] + sequence[2]}, select.poll()
    for descriptor in descriptors:
        if descriptor < 0:
            return False
        ports.register(descriptor, 0)  # errors and hang-ups are reported unasked
    return not ports.poll(0)


def _has_robust_mutex(libc: ctypes.CDLL) -> bool:
    return hasattr(libc, "pthread_mutex_clocklock")  # since glibc 2.30


class Pulse:
    """A robust mutex, which the loop holds for as long as it lives.

    The kernel gives it up first when a process dies. It closes the descriptors last, after 10 ms
    or more of freeing memory, so the end of our input is only the fallback.
    """

    def __init__(self, memory: memoryview) -> None:
        self._libc = ctypes.CDLL(None)
        self._mutex = (ctypes.c_char * _MUTEX_BYTES).from_buffer(memory, _MUTEX_BYTES)
        self._works = _has_robust_mutex(self._libc)

    def hold(self) -> None:
        if self._works:
            attributes = ctypes.create_string_buffer(_MUTEX_BYTES)
            self._libc.pthread_mutexattr_init(attributes)
            self._libc.pthread_mutexattr_setpshared(attributes, 1)
            self._libc.pthread_mutexattr_setrobust(attributes, 1)
            self._libc.pthread_mutex_init(self._mutex, attributes)
            self._libc.pthread_mutex_lock(self._mutex)
            _held.add(self)

    def let_go(self) -> None:
        if self._works:
            self._libc.pthread_mutex_unlock(self._mutex)
            _held.discard(self)

    def ends_within(self, wait_ns: int) -> bool:
        if self._works:
            deadline = (ctypes.c_long * 2)(*divmod(time.monotonic_ns() + wait_ns, 1_000_000_000))
            status = self._libc.pthread_mutex_clocklock(self._mutex, time.CLOCK_MONOTONIC, deadline)
            if status in (0, errno.EOWNERDEAD):
                self.let_go()
                return True
        return bool(select.select([LIFELINE], [], [], 0 if self._works else wait_ns / 1e9)[0])


def _take_ports(ports: socket.socket, write: _Writer) -> None:
    """One that the loop has opened again takes the place of the one that was unplugged.

    One that is gone is let go at once: while it is held, a serial adapter comes back under another
    name, and a CAN socket looks sound.
    """
    while select.select([ports], [], [], 0)[0]:
        number, descriptors, _, _ = socket.recv_fds(ports, 16, 1)
        descriptor = descriptors[0] if descriptors else _dead_end()
        os.dup2(descriptor, int(number))
        os.close(descriptor)
        write.forget(int(number))


def _dead_end() -> int:
    reading, writing = os.pipe()
    os.close(reading)
    return writing


def _watch(
    memory: memoryview,
    pulse: Pulse,
    ports: socket.socket,
    write: _Writer,
    loop_pid: int,
    timeout_ns: int,
) -> str:
    header = memory[:24].cast("Q")
    while True:
        _take_ports(ports, write)
        header[ALIVE_NS] = now_ns = time.monotonic_ns()
        fed_ns, slot = header[FED_NS], header[SLOT]
        left_ns = fed_ns + timeout_ns - now_ns if slot else _LOOK_EVERY_NS
        if pulse.ends_within(min(max(left_ns, 0), _LOOK_EVERY_NS)):
            return "died"
        if left_ns > 0:
            continue
        copy = bytes(memory[slot * SLOT_BYTES :][:SLOT_BYTES])
        if header[FED_NS] != fed_ns:  # it has woken, and may have been writing there
            continue
        if _reaches_all(sequence := marshal.loads(copy)):
            # First, so that it cannot wake and undo the stop. It runs no more code after this.
            os.kill(loop_pid, signal.SIGKILL)
            pulse.ends_within(_DYING_NS)
            return "hung, and was killed"
        # Only the loop can open a port again, so it lives. Until it wakes, the motors within reach
        # are kept stopped, with nothing that would outlast its return.
        for wait_s in _send_once(sequence[1] or sequence[2], write):
            time.sleep(wait_s)


def main(descriptor: int, ports_descriptor: int, loop_pid: int, timeout_ns: int) -> None:
    # It ends after the loop, and never before. systemd's watchdog sends ABRT to every process.
    for name in ("TERM", "INT", "HUP", "ABRT", "TSTP", "TTOU"):
        signal.signal(signal.Signals[f"SIG{name}"], signal.SIG_IGN)
    memory = memoryview(mmap.mmap(descriptor, 0))
    header, pulse, write = memory[:24].cast("Q"), Pulse(memory), _Writer()
    header[ALIVE_NS] = time.monotonic_ns()
    os.write(1, b"{}\n")
    with socket.socket(fileno=ports_descriptor) as ports:
        what = _watch(memory, pulse, ports, write, loop_pid, timeout_ns)
        _take_ports(ports, write)
    if header[SLOT]:
        sequence = marshal.loads(memory[header[SLOT] * SLOT_BYTES :])
        outcome = "The motors were sent their stop."
        if not _reaches_all(sequence):
            outcome = "A port is gone, so its motors may still be on. Cut their power."
        for wait_s in send_stop(sequence, write):
            time.sleep(wait_s)
        # Last, since a blocked terminal would hold up the stop.
        os.write(2, f"guardian: the loop {what}. {outcome}\n".encode())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
