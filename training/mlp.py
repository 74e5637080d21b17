"""A small network: fitting it by least squares, and writing it as ONNX."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reflexarc.models.progress import Progress

Layers = list[tuple[Any, Any]]  # weights and bias
Activation = Literal["Tanh", "Relu"]  # as ONNX names them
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


def predict(layers: Layers, inputs: Any, activate: Callable[[Any], Any] = np.tanh) -> Any:
    *hidden, last = layers
    for weights, bias in hidden:
        inputs = activate(inputs @ weights + bias)
    return inputs @ last[0] + last[1]


def steps_for(rows: int, passes: int) -> int:
    return max(rows * passes // _BATCH, 1)


def fit(
    layers: Layers,
    inputs: Any,
    targets: Any,
    steps: int,
    random: np.random.Generator,
    progress: Progress,
    activation: Activation = "Tanh",
    decay: float = 0.0,
) -> Layers:
    """Goes on from `layers`."""
    # The rest of this module is also used where JAX is not installed.
    import jax.nn

    from reflexarc.models.gradient_descent import minimize

    activate = jax.nn.relu if activation == "Relu" else jax.nn.tanh

    def loss(layers: Layers, inputs: Any, targets: Any) -> Any:
        return ((predict(layers, inputs, activate) - targets) ** 2).sum(axis=1).mean()

    fitted: Layers = minimize(
        loss, layers, (inputs, targets), steps, random, _BATCH, _RATE, decay, progress.advance
    )
    return fitted


def to_onnx(
    layers: Layers,
    scaling: Scaling | None = None,
    activation: Activation = "Tanh",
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
            nodes.append(helper.make_node(activation, [f"sum{i}"], [value := f"hidden{i}"]))
    inputs = helper.make_tensor_value_info("obs", onnx.TensorProto.FLOAT, [1, len(layers[0][0])])
    outputs = helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, [1, len(layers[-1][1])])
    graph = helper.make_graph(nodes, "policy", [inputs], [outputs], weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    data: bytes = model.SerializeToString()
    return data
