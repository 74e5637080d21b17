"""A network's precision and operators, read from the file rather than taken on trust.

The robot has no `onnx` package, so this walks the few protobuf messages that it needs.
"""

import math
from collections.abc import Iterator
from typing import Literal

Precision = Literal["int8", "float32"]
RECURRENT = frozenset({"LSTM", "GRU", "RNN"})
_GRAPH, _INITIALIZER, _DIMS, _DATA_TYPE = 7, 5, 1, 2  # field numbers in onnx.proto
_NODE, _OP_TYPE = 1, 4
_UINT8, _INT8 = 2, 3


def precision_of(model: bytes) -> Precision:
    """int8 if most of the stored weights are 8-bit integers. The model must be valid."""
    narrow = total = 0
    for graph in _messages(memoryview(model), _GRAPH):
        for tensor in _messages(graph, _INITIALIZER):
            size = math.prod(_integers(tensor, _DIMS))
            total += size
            narrow += size if set(_integers(tensor, _DATA_TYPE)) & {_UINT8, _INT8} else 0
    return "int8" if 2 * narrow > total else "float32"


def operators_of(model: bytes) -> list[str]:
    """In the graph's order. The model must be valid."""
    return [
        bytes(name).decode(errors="replace")
        for graph in _messages(memoryview(model), _GRAPH)
        for node in _messages(graph, _NODE)
        for name in _messages(node, _OP_TYPE)
    ]


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def field_values(message: memoryview, field: int) -> Iterator[int | memoryview]:
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        value: int | memoryview
        if tag & 7 == 0:
            value, at = _varint(message, at)
        else:
            length, at = _varint(message, at) if tag & 7 == 2 else (8 if tag & 7 == 1 else 4, at)
            value, at = message[at : at + length], at + length
        if tag >> 3 == field:
            yield value


def _messages(message: memoryview, field: int) -> Iterator[memoryview]:
    return (value for value in field_values(message, field) if isinstance(value, memoryview))


def _integers(message: memoryview, field: int) -> Iterator[int]:
    for value in field_values(message, field):
        if isinstance(value, int):
            yield value
            continue
        at = 0
        while at < len(value):  # a packed list
            number, at = _varint(value, at)
            yield number
