"""How far each command is known to be safe: its declared range, or else what the gate tried."""

from reflexarc.runtime.drift.files import GateRanges
from reflexarc.runtime.files.command import Bounds, Policies
from reflexarc.runtime.policy.policy_set import PolicySet


def commands_as_tested(policy_set: PolicySet, gate: GateRanges | None) -> Policies:
    """A gate's result counts only for the model that it was made with."""
    return {
        name: [
            _as_tested(bounds, gate if gate and gate.model_sha256 == pipeline.digest else None)
            for bounds in pipeline.policy.commands
        ]
        for name, pipeline in policy_set.pipelines.items()
    }


def _as_tested(bounds: Bounds, gate: GateRanges | None) -> Bounds:
    if bounds.is_bounded:
        return bounds
    low, high = bounds.span
    if gate and bounds.name in gate.commands:
        tried_low, tried_high = map(bounds.clip, gate.commands[bounds.name])
        if gate.ok:
            low, high = tried_low, tried_high
        else:  # a failure earns no wider span
            low, high = max(low, tried_low), min(high, tried_high)
    low, high = min(low, bounds.rest), max(high, bounds.rest)
    return bounds._replace(low=low, high=high, is_from_gate=True)
