"""The exported network against the trainer's, both on the trainer's own observations."""

import itertools

import numpy as np

from reflexarc.models.check.findings import Check, Finding, number, skipped
from reflexarc.models.check.rollout.file import Rollout
from reflexarc.models.check.rollout.fitting import fit_line, is_near, is_noise
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.policy.network import Network
from reflexarc.runtime.policy.precision import operators_of
from reflexarc.runtime.policy.reference import outputs_for

_LAYERS = ("Gemm", "MatMul", "MatMulInteger", "Conv", "LSTM", "GRU", "RNN")
# RMS, of the actions' spread. A GPU's float is coarser than ours, and int8 coarser still.
_TOLERANCES = {"float32": 0.01, "int8": 0.1}


def check_network(policy: Policy, model: bytes, network: Network, rollout: Rollout) -> Check:
    if policy.chunk.steps > 1:
        return skipped("network", "a chunk of actions is not compared")
    observations, theirs = rollout.arrays["obs"], rollout.arrays["action"]
    widths = observations.shape[1], theirs.shape[1]
    if widths != (network.input.size, network.output.size):
        message = (
            f"takes {network.input.size} values and gives {network.output.size}, and the rollout's "
            f"took {widths[0]} and gave {widths[1]}. Are they from the same training run?"
        )
        return Check("network", "it is not the rollout's", [Finding("width", "network", message)])
    ours = np.nan_to_num(outputs_for(network, observations), nan=1e30, posinf=1e30, neginf=-1e30)
    tolerance = _TOLERANCES[network.precision] * theirs.std(axis=0).mean() + 1e-4

    def agrees(outputs: Floats, rows: slice = slice(None)) -> bool:
        return bool(np.sqrt(np.mean((outputs - theirs)[rows] ** 2, axis=0)).mean() <= tolerance)

    # The trainer may have recorded its actions after their clip, which is checked elsewhere.
    clipped = ours.clip(theirs.min(axis=0), theirs.max(axis=0))
    if agrees(clipped):
        error = max(np.abs(clipped - theirs).max(), 1e-4)
        return Check("network", f"its outputs are within {error:.2g} of the rollout's")
    summary = (
        f"its outputs differ from the rollout's by up to {number(np.abs(ours - theirs).max())}"
    )
    if is_noise(ours - theirs):
        message = "its actions carry exploration noise. Record the mean action, as in play mode."
        finding = Finding("rollout", "rollout", message, "warning")
    elif agrees(np.tanh(ours)):
        message = "the trainer squashes its output with tanh, and the export has lost that."
        finding = Finding("model", "network", message)
    elif agrees(ours, slice(1)):
        message = (
            "the first step agrees and later ones do not, so the trainer remembers something "
            "else. Export the recurrent state as inputs and outputs, and pair each with its own."
        )
        finding = Finding("state", "network.state", message)
    else:
        finding = _linearly_related(ours, theirs) or _another_function(model, network)
    return Check("network", summary, [finding])


def _linearly_related(ours: Floats, theirs: Floats) -> Finding | None:
    lines = [line for column in theirs.T if (line := fit_line(column, ours))]
    if len(lines) < theirs.shape[1]:
        return None
    if (order := [line.signal for line in lines]) != list(range(len(lines))):
        message = f"the trainer's actions are its outputs in another order: {order}."
        return Finding("order", "network", message)
    slope = next((line.slope for line in lines if not is_near(line.slope, 1)), 1)
    message = (
        f"the trainer's actions are its outputs times {number(slope)}, or shifted. Record the raw "
        "actions, and export the model without the action's scale and offset."
    )
    return Finding("scale", "network", message)


def _another_function(model: bytes, network: Network) -> Finding:
    problem = "on the trainer's own observations it gives other actions"
    late = " Or the rollout does not begin at a reset." * bool(network.state)
    before_layers = itertools.takewhile(lambda name: name not in _LAYERS, operators_of(model))
    if {"Sub", "Div", "BatchNormalization"}.intersection(before_layers):
        message = (
            f"{problem}. It begins with a normalizer, so it may be another checkpoint, or `obs` "
            f"may have been recorded after the trainer's normalizer.{late}"
        )
        return Finding("model", "network", message)
    message = (
        f"{problem}, and it has no normalizer. If the trainer has one, the export has lost it: "
        f"export the two together. Otherwise this is another checkpoint.{late}"
    )
    return Finding("normalizer", "network", message)
