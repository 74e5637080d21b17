"""A small network: fitting it by least squares, and writing it as ONNX."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reflexarc.models.progress import Progress, Quiet
from reflexarc.runtime.hal import Floats

Layers = list[tuple[Any, Any]]  # weights and bias
_BATCH = 256


class Activation(NamedTuple):
    operator: str  # in ONNX
    apply: Callable[[Any], Any]
    slope: Callable[[Any], Any]  # from its output


TANH = Activation("Tanh", np.tanh, lambda out: 1 - out**2)
RELU = Activation("Relu", lambda values: np.maximum(values, 0), lambda out: out > 0)


class Scaling(NamedTuple):
    """Brings inputs to a mean of 0 and a spread of 1, or less for those that hardly vary."""

    mean: Any
    factor: Any

    @classmethod
    def of(cls, inputs: Any, least_spread: float) -> "Scaling":
        return cls(inputs.mean(axis=0), 1 / np.maximum(inputs.std(axis=0), least_spread))

    def __call__(self, inputs: Any) -> Any:
        return (inputs - self.mean) * self.factor


def random_layers(sizes: Sequence[int], random: np.random.Generator) -> Layers:
    return [
        (random.normal(0, 0.7 / np.sqrt(n), (n, m)).astype("f4"), np.zeros(m, "f4"))
        for n, m in itertools.pairwise(sizes)
    ]


def predict(layers: Layers, inputs: Any, activation: Activation = TANH) -> Any:
    return _forward(layers, inputs, activation)[-1]


def _forward(layers: Layers, inputs: Floats, activation: Activation) -> list[Floats]:
    """The input of every layer, and then the output."""
    values = [inputs]
    for i, (weights, bias) in enumerate(layers):
        summed = values[-1] @ weights + bias
        values.append(activation.apply(summed) if i < len(layers) - 1 else summed)
    return values


def _gradients(
    layers: Layers, inputs: Floats, targets: Floats, activation: Activation
) -> list[Floats]:
    *values, outputs = _forward(layers, inputs, activation)
    error = (outputs - targets) / len(inputs)
    gradients: list[Floats] = []
    for (weights, _), value in zip(layers[::-1], values[::-1], strict=True):
        gradients[:0] = value.T @ error, error.sum(axis=0)
        error = error @ weights.T * activation.slope(value)
    return gradients


def steps_for(rows: int, passes: int) -> int:
    return max(rows * passes // _BATCH, 1)


def fit(
    inputs: Floats, targets: Floats, hidden: Sequence[int], steps: int, random: np.random.Generator
) -> tuple[Layers, float]:
    layers = random_layers([inputs.shape[1], *hidden, targets.shape[1]], random)
    return layers, improve(layers, inputs, targets, steps, random, Quiet())


def improve(
    layers: Layers,
    inputs: Any,
    targets: Any,
    steps: int,
    random: np.random.Generator,
    progress: Progress,
    activation: Activation = TANH,
    decay: float = 0.0,
) -> float:
    """In place, by AdamW with a step size that falls to zero. Returns the RMS error."""
    inputs, targets = inputs.astype("f4", copy=False), targets.astype("f4", copy=False)
    parameters = [array for layer in layers for array in layer]
    moments = [(np.zeros_like(array), np.zeros_like(array)) for array in parameters]
    for step in range(1, steps + 1):
        batch = random.integers(len(inputs), size=_BATCH)
        size = 2e-3 * (1 - step / steps) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        gradients = _gradients(layers, inputs[batch], targets[batch], activation)
        for array, gradient, (mean, square) in zip(parameters, gradients, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            array -= size * (mean / (np.sqrt(square) + 1e-8) + decay * array)
        progress.advance()
    return float(np.sqrt(np.mean((predict(layers, inputs, activation) - targets) ** 2)))


def to_onnx(
    layers: Layers,
    scaling: Scaling | None = None,
    activation: Activation = TANH,
    output: str = "actions",
) -> bytes:
    """The scaling stays apart from the first layer, whose weights then round well to int8."""
    nodes, weights, value = [], [], "obs"
    for name, operator, array in zip(Scaling._fields, ("Sub", "Mul"), scaling or (), strict=False):
        weights.append(numpy_helper.from_array(array.astype(np.float32), name))
        nodes.append(helper.make_node(operator, [value, name], [value := f"after_{name}"]))
    for i, layer in enumerate(layers):
        names = [f"layer{i}.weight", f"layer{i}.bias"]
        weights += [
            numpy_helper.from_array(a.astype(np.float32), n)
            for a, n in zip(layer, names, strict=True)
        ]
        last = i == len(layers) - 1
        nodes.append(helper.make_node("Gemm", [value, *names], [output if last else f"sum{i}"]))
        if not last:
            nodes.append(
                helper.make_node(activation.operator, [f"sum{i}"], [value := f"hidden{i}"])
            )
    inputs = helper.make_tensor_value_info("obs", onnx.TensorProto.FLOAT, [1, len(layers[0][0])])
    outputs = helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, [1, len(layers[-1][1])])
    graph = helper.make_graph(nodes, "policy", [inputs], [outputs], weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    data: bytes = model.SerializeToString()
    return data
