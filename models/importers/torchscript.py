"""TorchScript to ONNX. Memory that the module keeps in buffers becomes inputs and outputs."""

import contextlib
import io
import itertools
import warnings
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch

from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.policy import NetworkSettings, RecurrentState
from reflexarc.runtime.policy.network import Network

_STATE = {"hidden_state": "h", "cell_state": "c"}
_MAX_WIDTH = 4096
_STEPS = 200
_TOLERANCE = 1e-4  # of the largest action, or of 1


def convert(path: Path) -> tuple[bytes, str]:
    """The ONNX model, and a sentence on how closely it follows the original."""

    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            width = _input_width(_load(path))
            state = _changing_state(_load(path), width)
            model = _export(_load(path), width, state)
            error, size = _compare(_load(path), model, width, state)
    except Exception as failure:  # torch's errors have no common base
        reason = (str(failure).strip().splitlines() or [type(failure).__name__])[-1]
        raise InputError(
            f"{path}: cannot be converted: {reason:.200}\nExport ONNX from the trainer instead."
        ) from None
    if not error <= _TOLERANCE * max(size, 1):
        raise InputError(
            f"{path}: its conversion differs from it by {error:.2g}. Its memory may not start at "
            "zero. Export ONNX from the trainer instead."
        )
    return model, f"Converted from TorchScript: over {_STEPS} steps it is within {error:.1g}."


def _load(path: Path) -> Any:

    module = torch.jit.load(str(path), map_location="cpu").eval()
    for part, name in itertools.product(module.modules(), _STATE):
        if hasattr(part, name):
            getattr(part, name).zero_()  # it may have been saved in the middle of a run
    return module


def _input_width(module: Any) -> int:
    """The file does not record it. Most often some layer has the same width."""

    likely = sorted({weights.shape[-1] for weights in module.parameters() if weights.dim() == 2})
    for width in (*likely, *range(1, _MAX_WIDTH)):
        with contextlib.suppress(RuntimeError, torch.jit.Error):
            module(torch.zeros(1, width))
            return int(width)
    raise ValueError("it does not take one row of observations")


def _changing_state(module: Any, width: int) -> list[str]:
    """The paths of the tensors that a step changes, whatever they are called."""

    graph = module.inlined_graph  # its nodes live only as long as it does
    read = {node.s("name") for node in graph.findAllNodes("prim::GetAttr")}
    before = {
        f"{prefix}.{name}".lstrip("."): getattr(part, name).clone()
        for prefix, part in module.named_modules()
        for name in sorted(read, key=lambda name: (name != "hidden_state", name))
        if isinstance(getattr(part, name, None), torch.Tensor)
    }
    for value in (1.0, -0.5):
        module(torch.full((1, width), value))
    return [path for path, old in before.items() if not torch.equal(old, attrgetter(path)(module))]


def _export(module: Any, width: int, state: list[str]) -> bytes:

    def set_up(self: Any) -> None:
        torch.jit.ScriptModule.__init__(self)
        self.inner = module
        self.define(_wrapper_source(state))

    wrapper = type("Wrapper", (torch.jit.ScriptModule,), {"__init__": set_up})()
    file, pairs = io.BytesIO(), _pairs(state)
    torch.onnx.export(
        wrapper,
        (torch.zeros(1, width), *(attrgetter(path)(module).clone() for path in state)),
        file,
        input_names=["obs", *(pair.input for pair in pairs)],
        output_names=["actions", *(pair.output for pair in pairs)],
        opset_version=17,
        dynamo=False,
    )
    return file.getvalue()


def _wrapper_source(state: list[str]) -> str:
    inputs, places = [f"state{i}" for i in range(len(state))], [f"self.inner.{p}" for p in state]
    return "\n    ".join(
        [
            f"def forward({', '.join(['self', 'obs', *inputs])}):",
            *(f"{place} = {name}.clone()" for place, name in zip(places, inputs, strict=True)),
            "actions = self.inner(obs)",
            f"return {', '.join(['actions', *places])}\n",
        ]
    )


def _pairs(state: list[str]) -> list[RecurrentState]:
    names = [_STATE.get(path, f"state{i}") for i, path in enumerate(state)]
    return [RecurrentState(input=f"{name}_in", output=f"{name}_out") for name in names]


def _compare(module: Any, model: bytes, width: int, state: list[str]) -> tuple[float, float]:
    """The largest difference over a sequence, run as the robot will, and the largest action."""

    network = Network(model, NetworkSettings(file="", state=_pairs(state)))
    theirs, ours = [], []
    for observation in np.random.default_rng(0).standard_normal((_STEPS, width), np.float32):
        theirs.append(module(torch.tensor(observation[None])).numpy().ravel().copy())
        network.input[:] = observation
        network.run()
        ours.append(network.output.copy())
    return float(np.abs(np.subtract(ours, theirs)).max()), float(np.abs(theirs).max())
