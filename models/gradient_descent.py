"""Training a small dense network. It needs only numpy, so that a robot can fit its own baseline."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_WARM_UP_STEPS = 100


class Activation(NamedTuple):
    operator: str  # in ONNX
    apply: Callable[[Any], Any]
    slope: Callable[[Any], Any]  # from its output


TANH = Activation("Tanh", np.tanh, lambda out: 1 - out**2)
RELU = Activation("Relu", lambda values: np.maximum(values, 0), lambda out: out > 0)


class Training(NamedTuple):
    steps: int
    batch_size: int
    rate: float
    decay: float  # of the weights, and not of the biases
    activation: Activation = TANH


def layer_values(parameters: list[Any], inputs: Any, activation: Activation = TANH) -> list[Any]:
    """The input of every layer, and then the output. `parameters` are each layer's weights and
    bias, and then perhaps the weights of a linear bypass from the input to the output.
    """
    values, last = [inputs], len(parameters) // 2 - 1
    for layer in range(last + 1):
        summed = values[-1] @ parameters[2 * layer] + parameters[2 * layer + 1]
        values.append(summed if layer == last else activation.apply(summed))
    if len(parameters) % 2:
        values[-1] += inputs @ parameters[-1]
    return values


def minimize(
    loss_slope: Callable[[Any, Any], Any],
    parameters: list[Any],
    inputs: Any,
    targets: Any,
    training: Training,
    random: np.random.Generator,
    advance: Callable[[], None] = lambda: None,
) -> list[Any]:
    """AdamW, at a rate that falls to zero. `loss_slope` gives the derivative of each row's loss
    by the outputs, from the outputs and the targets.
    """
    parameters = [array.astype(np.float32) for array in parameters]
    inputs, targets = inputs.astype(np.float32), targets.astype(np.float32)
    moments = [(np.zeros_like(array), np.zeros_like(array)) for array in parameters]
    for step in range(training.steps):
        batch = random.integers(len(inputs), size=training.batch_size)
        *values, outputs = layer_values(parameters, inputs[batch], training.activation)
        slope = loss_slope(outputs, targets[batch]) / len(batch)
        gradients = _backpropagate(parameters, values, slope, training.activation)
        rate = training.rate * min(step / _WARM_UP_STEPS, 1) * (1 - step / training.steps)
        unbiased_rate = rate * (1 - 0.99 ** (step + 1)) ** 0.5 / (1 - 0.9 ** (step + 1))
        for array, (mean, square), gradient in zip(parameters, moments, gradients, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            if array.ndim > 1:
                array *= 1 - rate * training.decay
            array -= unbiased_rate * mean / (np.sqrt(square) + 1e-8)
        advance()
    return parameters


def _backpropagate(
    parameters: list[Any], values: list[Any], slope: Any, activation: Activation
) -> list[Any]:
    gradients = [values[0].T @ slope] if len(parameters) % 2 else []
    for layer in reversed(range(len(values))):
        gradients[:0] = values[layer].T @ slope, slope.sum(axis=0)
        if layer:
            slope = slope @ parameters[2 * layer].T * activation.slope(values[layer])
    return gradients
