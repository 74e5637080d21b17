"""The layers of an ONNX graph that have weights, and what flows into them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reflexarc.runtime.files.policy import NetworkSettings
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.policy.network import Network, open_session

_MIN_WEIGHTS = 256  # smaller matrices are not worth their scales
_MAX_SAMPLES = 2000
_INITIAL_H = 5  # among a recurrent node's inputs


@dataclass(frozen=True)
class Layer:
    name: str  # of its weights
    kind: str
    weights: Floats
    summed: tuple[int, ...]  # the axes that it sums over; none if that is not known
    input: str | None  # the tensor that it multiplies, where that is a plain product
    node: int | None  # its place in the graph, if integer arithmetic can replace it

    @property
    def can_be_int8(self) -> bool:
        is_worth_it = bool(self.summed) and self.weights.size >= _MIN_WEIGHTS
        return is_worth_it and bool(np.isfinite(self.weights).all())

    @property
    def matrix(self) -> Floats:
        """A row for each input, and a column for each output."""
        rows = int(np.prod([self.weights.shape[axis] for axis in self.summed]))
        return self.weights.transpose(self._order).reshape(rows, -1)

    def stored(self, matrix: np.ndarray) -> np.ndarray:
        """From the layout of `matrix` back to that of the weights. One row or column broadcasts."""
        shape = [self.weights.shape[axis] for axis in self._order]
        split = len(self.summed)
        rows = shape[:split] if matrix.shape[0] > 1 else [1] * split
        columns = shape[split:] if matrix.shape[1] > 1 else [1] * (len(shape) - split)
        return matrix.reshape(rows + columns).transpose(np.argsort(self._order))

    @property
    def _order(self) -> list[int]:
        return [*self.summed, *(a for a in range(self.weights.ndim) if a not in self.summed)]


def load_graph(model: bytes) -> onnx.ModelProto:
    """With every weight an initializer and none an input, however it was exported."""
    loaded = onnx.load_model_from_string(model)
    graph = loaded.graph
    for node in [node for node in graph.node if node.op_type == "Constant"]:
        if node.attribute[0].name == "value" and len(node.attribute[0].t.dims) > 1:
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            graph.node.remove(node)
    stored = {tensor.name for tensor in graph.initializer}
    for value in [value for value in graph.input if value.name in stored]:
        graph.input.remove(value)
    loaded.ir_version = max(loaded.ir_version, 4)  # the first in which weights need not be inputs
    return loaded


def find_layers(graph: onnx.GraphProto) -> list[Layer]:
    """Every float matrix, in the order in which the graph uses them."""
    matrices = {
        tensor.name: numpy_helper.to_array(tensor).astype(np.float64)
        for tensor in graph.initializer
        if tensor.data_type == onnx.TensorProto.FLOAT and sum(n > 1 for n in tensor.dims) > 1
    }
    layers: dict[str, Layer] = {}
    for index, node in enumerate(graph.node):
        for layer in _layers_of(node, index, graph, matrices):
            layers.setdefault(layer.name, layer)
    others = (Layer(name, "other", w, (), None, None) for name, w in matrices.items())
    return [*layers.values(), *(layer for layer in others if layer.name not in layers)]


def _layers_of(
    node: onnx.NodeProto, index: int, graph: onnx.GraphProto, matrices: dict[str, Floats]
) -> list[Layer]:
    if node.op_type in ("Gemm", "MatMul"):
        return _dense(node, index, graph, matrices)
    if node.op_type in ("LSTM", "GRU", "RNN"):
        state = node.input[_INITIAL_H] if len(node.input) > _INITIAL_H else ""
        return [
            Layer(name, node.op_type.lower(), matrices[name], (2,), source or None, None)
            for name, source in zip(node.input[1:3], (node.input[0], state), strict=True)
            if name in matrices
        ]
    if node.op_type == "Conv" and (name := node.input[1]) in matrices:
        summed = tuple(range(1, matrices[name].ndim))
        return [Layer(name, "conv", matrices[name], summed, None, None)]
    return []


def _dense(
    node: onnx.NodeProto, index: int, graph: onnx.GraphProto, matrices: dict[str, Floats]
) -> list[Layer]:
    settings = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    name, is_flipped = node.input[1], bool(settings.get("transB"))
    for earlier in graph.node[:index]:
        if earlier.op_type == "Transpose" and earlier.output[0] == name:
            name, is_flipped = earlier.input[0], not is_flipped
    if name not in matrices:
        return []
    weights, source = matrices[name], None if settings.get("transA") else node.input[0]
    uses = sum(used in (name, node.input[1]) for other in graph.node for used in other.input)
    is_plain = source and settings.get("alpha", 1) == settings.get("beta", 1) == 1
    is_plain = is_plain and weights.ndim == 2 and uses == 1 and name == node.input[1]
    summed = (weights.ndim - (1 if is_flipped else 2),)
    return [Layer(name, "dense", weights, summed, source, index if is_plain else None)]


def inputs_of(
    layers: Sequence[Layer], model: onnx.ModelProto, settings: NetworkSettings, runs: list[Floats]
) -> dict[str, Floats]:
    """For each layer, samples of its input while the network goes through these observations."""
    layers = [layer for layer in layers if layer.input and layer.can_be_int8]
    tapped = sorted({layer.input for layer in layers if layer.input})
    if not (runs and tapped):
        return {}
    network, probed = Network(model.SerializeToString(), settings), onnx.ModelProto()
    probed.CopyFrom(model)
    given = {value.name for value in probed.graph.output}
    probed.graph.output.extend(onnx.ValueInfoProto(name=n) for n in tapped if n not in given)
    probe, samples = open_session(probed.SerializeToString()), []
    stride = -(-sum(map(len, runs)) // _MAX_SAMPLES)
    for observations in runs:
        network.reset()
        for step, observation in enumerate(observations):
            network.input[:] = observation
            if step % stride == 0:
                samples.append([np.array(found) for found in probe.run(tapped, network.feeds)])
            network.run()
    found = dict(zip(tapped, zip(*samples, strict=True), strict=True))
    return {
        layer.name: np.array(found[layer.input], np.float64).reshape(-1, len(layer.matrix))
        for layer in layers
        if layer.input
    }
