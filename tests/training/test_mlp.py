import numpy as np
import onnxruntime
import pytest

from reflexarc.models.gradient_descent import RELU, TANH
from reflexarc.models.progress import Quiet
from reflexarc.training import mlp


@pytest.mark.parametrize("activation", [TANH, RELU], ids=lambda each: each.operator)
def test_the_exported_network_has_learned_a_curve(activation):
    random = np.random.default_rng(0)
    inputs = random.uniform(-2, 2, (2000, 2)).astype("f4")
    targets = np.sin(inputs[:, :1]) * inputs[:, 1:]
    layers = mlp.random_layers([2, 24, 24, 1], random)
    layers = mlp.fit(layers, inputs, targets, 2500, random, Quiet(), activation)
    model = onnxruntime.InferenceSession(mlp.to_onnx(layers, activation=activation))
    outputs = np.vstack([model.run(None, {"obs": row[None]})[0] for row in inputs])
    assert np.sqrt(np.square(outputs - targets).mean()) < 0.05
