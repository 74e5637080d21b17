import os
import shutil
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("REFLEXARC_DATA", str(Path(__file__).parents[2] / "shared"))

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from reflexarc.runtime.clock import to_ns

from support import PERIOD_S, ROOT, Files, example, linear_model, until_running

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def balancer(tmp_path):
    return Files.copy(ROOT / "examples/balancer", tmp_path / "balancer")


@pytest.fixture
def arm(tmp_path):
    """Two joints that carry a kilogram, and a policy that passes its command on as targets."""
    return Files.copy(ROOT / "tests/robots/arm", tmp_path / "arm").with_model(
        linear_model(np.eye(2))
    )


@pytest.fixture
def go2(tmp_path):
    return example("go2_himloco_history", tmp_path)


@pytest.fixture(autouse=True)
def socket_path(monkeypatch):
    """A short path of the test's own, so that no test can reach a runtime that it did not start."""
    folder = Path(tempfile.mkdtemp(prefix="rfx"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    monkeypatch.setenv("REFLEXARC_SOCKET", str(folder / "control.sock"))
    yield folder / "control.sock"
    shutil.rmtree(folder)


@pytest.fixture
def running(request):
    """Starts a robot. Whatever the test then does to it, no safety rule may be broken."""
    sessions = []

    def start(files, world="wire", command=None, **options):
        sessions.append(session := files.session(world, **options))
        request.addfinalizer(session.close)
        until_running(session, command)
        session.rig.start_measuring(to_ns(PERIOD_S))
        session.run(1)
        return session

    yield start
    for session in sessions:
        session.run(0.3)
        assert session.rig.outcome()["violations"] == []
