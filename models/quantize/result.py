"""Writing the int8 policy's folder."""

from pathlib import Path

import numpy as np

from reflexarc.models.policy_folder import PolicyFolder
from reflexarc.runtime.files.arrays import pack_arrays
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.policy.network import Network
from reflexarc.runtime.policy.reference import REFERENCE_STEPS, outputs_for


def write_result(
    policy: Policy,
    model: bytes,
    observations: Floats,
    tolerances: Floats,
    target: Path,
    is_proved: bool,
) -> None:
    observations = observations[:REFERENCE_STEPS]
    outputs = outputs_for(Network(model, policy.network), observations)
    reference = pack_arrays({"obs": observations.astype("f4"), "action": outputs.astype("f4")})
    rounded = [float(f"{tolerance:.2g}") for tolerance in tolerances]

    folder = PolicyFolder(policy, target)
    document = folder.document
    document["network"].update(folder.store(model, "policy-int8.onnx"))
    document["reference"] = folder.store(reference, "policy-int8.npz")
    document["reference"]["tolerance"] = rounded if np.ptp(rounded) else rounded[0]
    if not is_proved:
        document["reference"]["unproven"] = True
    folder.bring_estimator()
    folder.write()
