"""Fitting the networks of a drift baseline, which give each joint's torque from the motion."""

import numpy as np

from reflexarc.models.gradient_descent import Training, minimize
from reflexarc.runtime.drift.torque_model import FREEDOM, Network, shapes
from reflexarc.runtime.hal import Floats

HIDDEN = 96


def fit_network(inputs: Floats, torques: Floats, steps: int, seed: int) -> Network:
    """Both arrays are standardised."""
    random = np.random.default_rng(seed)
    network = [np.zeros(shape) for shape in shapes(inputs.shape[1], HIDDEN, torques.shape[1])]
    for weights in network[0], network[2]:
        weights += random.normal(size=weights.shape) / np.sqrt(len(weights))
    training = Training(steps, batch_size=128, rate=3e-3, decay=0.3)
    return minimize(_student_slope, network, inputs, torques, training, random)


def _student_slope(outputs: Floats, torques: Floats) -> Floats:
    """Of the negative log likelihood, so that the network also learns how far off it usually is."""
    mean, log_spread = np.hsplit(outputs, 2)
    sharpness = np.exp(-log_spread.clip(-8, 8))
    error = (torques - mean) * sharpness
    pull = (FREEDOM + 1) * error / (FREEDOM + error * error)
    return np.hstack([-pull * sharpness, 1 - pull * error])
