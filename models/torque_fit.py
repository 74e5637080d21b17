"""Fitting a baseline's torque model. It needs only numpy, so a robot can make its own."""

import numpy as np

from reflexarc.runtime.drift.torque_model import FREEDOM, Network, layers, shapes
from reflexarc.runtime.hal import Floats

HIDDEN = 96
_BATCH, _RATE, _DECAY, _WARM_UP = 128, 3e-3, 0.3, 100


def fit_network(inputs: Floats, torques: Floats, steps: int, seed: int) -> Network:
    """AdamW on a Student likelihood. Both arrays are standardised."""
    chance = np.random.default_rng(seed)
    layout = shapes(inputs.shape[1], HIDDEN, torques.shape[1])
    network: list[Floats] = [np.zeros(shape, np.float32) for shape in layout]
    for weights in network[0], network[2]:
        weights += chance.normal(size=weights.shape) / np.sqrt(len(weights))
    means, squares = [0 * part for part in network], [0 * part for part in network]
    inputs, torques = inputs.astype(np.float32), torques.astype(np.float32)
    for step in range(steps):
        batch = chance.integers(len(inputs), size=_BATCH)
        rate = _RATE * min((step + 1) / _WARM_UP, 1) * (1 - step / steps)
        gradients = _gradients(network, inputs[batch], torques[batch])
        for part, mean, square, gradient in zip(network, means, squares, gradients, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            part *= 1 - rate * _DECAY * (part.ndim > 1)
            part -= rate * mean / (np.sqrt(square) + 1e-8)
    return network


def _gradients(network: Network, inputs: Floats, torques: Floats) -> list[Floats]:
    first, second, outputs = layers(network, inputs)
    joints = torques.shape[1]
    sharpness = np.exp(-outputs[:, joints:].clip(-8, 8))
    error = (torques - outputs[:, :joints]) * sharpness
    pull = (FREEDOM + 1) * error / (FREEDOM + error * error)
    at_output = np.hstack([-pull * sharpness, 1 - pull * error]) / len(inputs)
    at_second = at_output @ network[4].T * (1 - second * second)
    at_first = at_second @ network[2].T * (1 - first * first)
    pairs = (inputs, at_first), (first, at_second), (second, at_output)
    return [*(g for fed, at in pairs for g in (fed.T @ at, at.sum(axis=0))), inputs.T @ at_output]
