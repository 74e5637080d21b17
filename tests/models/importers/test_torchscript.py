import importlib.util
import zipfile
from pathlib import Path

import numpy as np
import pytest

from reflexarc.runtime.files.robot import load_robot
from reflexarc.runtime.policy.pipeline import Pipeline

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


@pytest.fixture
def torch(desk, deploy):
    desk.write("deploy.yaml", deploy)
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


def scripted(torch, kind):
    """As the trainers' exporters write them: the memory is inside, and each call changes it."""
    nn = torch.nn

    class LSTM(nn.Module):
        def __init__(self):
            super().__init__()
            self.memory = nn.LSTM(11, 8, 2)
            for name in ("hidden_state", "cell_state"):  # saved in the middle of a run
                self.register_buffer(name, torch.ones(2, 1, 8))

        def forward(self, x):
            out, (h, c) = self.memory(x.unsqueeze(0), (self.hidden_state, self.cell_state))
            self.hidden_state[:] = h
            self.cell_state[:] = c
            return out.squeeze(0)

    class GRU(nn.Module):
        def __init__(self):
            super().__init__()
            self.memory, self.kept = nn.GRU(11, 8), torch.zeros(1, 1, 8)

        def forward(self, x):
            out, self.kept = self.memory(x.unsqueeze(0), self.kept)
            return out.squeeze(0)

    class Policy(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = {"MLP": nn.Linear(11, 8), "LSTM": LSTM(), "GRU": GRU()}[kind]
            self.actor = nn.Sequential(nn.ELU(), nn.Linear(8, 4))

        def forward(self, x):
            return self.actor(self.first(x))

    return torch.jit.script(Policy())


@pytest.mark.parametrize(("kind", "states"), [("MLP", 0), ("LSTM", 2), ("GRU", 1)])
def test_the_conversion_acts_as_the_original_over_a_sequence(desk, torch, kind, states):
    scripted(torch, kind).save("policy.pt")
    pipeline = Pipeline(load_robot("robot.toml"), desk.imported("."))
    assert len(pipeline.policy.network.state) == states
    original = torch.jit.load("policy.pt")
    for memory in original.buffers():
        memory.zero_()
    for position in np.random.default_rng(1).normal(size=(20, 4)):
        pipeline.state.position[:] = position
        pipeline.step()
        theirs = original(torch.tensor(pipeline.observation[None])).detach()
        np.testing.assert_allclose(pipeline.action, theirs[0], atol=1e-5)


def test_a_conversion_that_differs_is_refused(desk, torch):
    module = scripted(torch, "GRU")
    module.first.kept += 1
    module.save("policy.pt")
    assert "may not start at zero" in desk.refusal(".")


def test_a_checkpoint_is_told_from_an_export(desk, torch):
    torch.save({"weights": torch.zeros(2)}, "model_100.pt")
    assert "play script" in desk.refusal(".")
    assert "play script" in desk.refusal("model_100.pt")


def test_without_torch_it_says_what_to_install(desk, monkeypatch):
    with zipfile.ZipFile("policy.pt", "w") as archive:
        archive.writestr("policy/constants.pkl", "")
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == "torch" else find(n))
    assert "pip install torch" in desk.refusal(Path("policy.pt"))
