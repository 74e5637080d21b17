"""Frames: a zero, then COBS of the payload and its CRC-32, then a zero. No I/O."""

import zlib

MAX_STUFFED_BYTES = 406  # as in mcu/frame.h
_CRC_BYTES = 4
_LONGEST_RUN = 254  # of bytes that one COBS code covers


def frame_bytes(payload_bytes: int) -> int:
    """On the wire, at most."""
    checked = payload_bytes + _CRC_BYTES
    return checked + checked // _LONGEST_RUN + 3


def frame(payload: bytes) -> bytes:
    """The first zero ends whatever came before: noise, or half a frame from a killed loop."""
    out = bytearray(1)
    for run in (payload + _crc(payload)).split(b"\0"):
        while len(run) >= _LONGEST_RUN:
            out += b"\xff" + run[:_LONGEST_RUN]
            run = run[_LONGEST_RUN:]
        out.append(len(run) + 1)
        out += run
    out.append(0)
    return bytes(out)


def unframe(stuffed: bytes) -> bytes | None:
    """The payload of what lay between two zeros, if it is sound."""
    out, at, end = bytearray(), 0, len(stuffed)
    if end > MAX_STUFFED_BYTES:
        return None
    while at < end:
        code = stuffed[at]
        out += stuffed[at + 1 : at + code]
        at += code or end + 1
        if code <= _LONGEST_RUN and at < end:
            out.append(0)
    payload = bytes(out[:-_CRC_BYTES])
    return payload if at == end and payload and out[-_CRC_BYTES:] == _crc(payload) else None


def _crc(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(_CRC_BYTES, "little")


class Splitter:
    """Cuts a stream at its zeros. It keeps no more than one frame's bytes."""

    def __init__(self) -> None:
        self.unfinished = b""

    def feed(self, data: bytes) -> list[bytes]:
        *pieces, rest = (self.unfinished + data).split(b"\0")
        self.unfinished = rest[: MAX_STUFFED_BYTES + 1]  # enough to know that it is too long
        return [piece for piece in pieces if piece]
