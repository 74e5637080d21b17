"""A small network: fitting it by least squares, and writing it as ONNX."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reflexarc.models.gradient_descent import TANH, Activation, Training, layer_values, minimize
from reflexarc.models.progress import Progress

Layers = list[tuple[Any, Any]]  # weights and bias
_BATCH, _RATE = 256, 2e-3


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


def predict(layers: Layers, inputs: Any) -> Any:
    return layer_values([*itertools.chain(*layers)], inputs)[-1]


def steps_for(rows: int, passes: int) -> int:
    return max(rows * passes // _BATCH, 1)


def fit(
    layers: Layers,
    inputs: Any,
    targets: Any,
    steps: int,
    random: np.random.Generator,
    progress: Progress,
    activation: Activation = TANH,
    decay: float = 0.0,
) -> Layers:
    """Goes on from `layers`."""
    training = Training(steps, _BATCH, _RATE, decay, activation)
    parameters = [*itertools.chain(*layers)]
    fitted = minimize(np.subtract, parameters, inputs, targets, training, random, progress.advance)
    return list(zip(fitted[::2], fitted[1::2], strict=True))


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
