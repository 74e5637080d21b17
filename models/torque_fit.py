"""Fitting the networks of a drift baseline, which give each joint's torque from the motion."""

import jax.numpy as jnp
import numpy as np

from reflexarc.models.gradient_descent import minimize
from reflexarc.runtime.drift.torque_model import FREEDOM, Network, forward, shapes
from reflexarc.runtime.hal import Floats

HIDDEN = 96


def fit_network(inputs: Floats, torques: Floats, steps: int, seed: int) -> Network:
    """Both arrays are standardised."""
    random = np.random.default_rng(seed)
    network = [np.zeros(shape) for shape in shapes(inputs.shape[1], HIDDEN, torques.shape[1])]
    for weights in network[0], network[2]:
        weights += random.normal(size=weights.shape) / np.sqrt(len(weights))
    fitted: Network = minimize(
        _student_loss,
        network,
        (inputs, torques),
        steps,
        random,
        batch_size=128,
        rate=3e-3,
        decay=0.3,
    )
    return fitted


def _student_loss(network: Network, inputs: Floats, torques: Floats) -> jnp.ndarray:
    """The negative log likelihood, so that the network also learns how far off it usually is."""
    mean, log_spread = jnp.hsplit(forward(network, inputs, jnp.tanh), 2)
    log_spread = jnp.maximum(log_spread, -8)
    surprise = jnp.square((torques - mean) * jnp.exp(-log_spread))
    return (log_spread + (FREEDOM + 1) / 2 * jnp.log1p(surprise / FREEDOM)).sum(axis=1).mean()
