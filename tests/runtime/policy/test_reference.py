import contextlib
import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.arrays import pack_arrays, parse_arrays

from support import data_folder, example

OBSERVATIONS = np.linspace(-1, 1, 20).reshape(10, 2)


def with_reference(arm, settings=(), **arrays):
    np.savez(arm.policy.with_name("r.npz"), **{"obs": OBSERVATIONS, **arrays})
    return arm.edit(policy={"reference": {"file": "r.npz", **dict(settings)}})


def test_outputs_are_compared_in_joint_units(arm):
    with_reference(arm, action=OBSERVATIONS + np.array([0, 0.02]))
    with pytest.raises(InputError, match=r"elbow is off by 0\.02 rad, and 0\.01 is allowed"):
        arm.pipeline()
    assert arm.edit(policy={"action.scale": 0.25}).pipeline()


def test_a_trainers_rollout_serves_and_leaves_no_memory_behind(tmp_path):
    files = example("g1_rl_gym_lstm", tmp_path)
    rollout = str(data_folder() / "policies/g1_rl_gym_lstm/reference.npz")
    pipeline = files.edit(policy={"reference": {"file": rollout, "tolerance": 1e-4}}).pipeline()
    assert not any(state.any() for state in pipeline.network.state)
    crossed = [{"input": "h_in", "output": "c_out"}, {"input": "c_in", "output": "h_out"}]
    with pytest.raises(InputError, match="does not reproduce its reference"):
        files.edit(policy={"network.state": crossed}).pipeline()


@pytest.mark.parametrize(
    ("settings", "arrays", "error"),
    [
        ({}, {}, "no array named 'action'"),
        ({}, {"action": OBSERVATIONS[:5]}, r"action in r.npz is \[5, 2\]"),
        ({}, {"action": OBSERVATIONS[:0]}, "a row for each step"),
        ({}, {"action": OBSERVATIONS * np.nan}, "step 0 is not finite"),
        ({}, {"action": np.array([print])}, "Save it as a plain array"),
        ({"sha256": "0"}, {"action": OBSERVATIONS}, "digest of r.npz does not match"),
        ({"file": "policy.onnx"}, {}, "not a whole .npz file"),
        ({"tolerance": 0}, {}, "reference.tolerance"),
    ],
)
def test_a_bad_reference_is_refused(arm, settings, arrays, error):
    with pytest.raises(InputError, match=error):
        with_reference(arm, settings, **arrays).pipeline()


def test_an_archive_that_would_unpack_to_too_much_is_refused_unread(monkeypatch):
    monkeypatch.setattr("reflexarc.runtime.files.arrays.MAX_ARRAYS_BYTES", 1 << 20)
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("obs.npy", bytes(2 << 20))
    with pytest.raises(InputError, match="holds over 1 MB"):
        parse_arrays(packed.getvalue(), Path("r.npz"), ["obs"])


@given(st.data())
def test_a_damaged_archive_is_refused_or_reads_true(data):
    packed = bytearray(pack_arrays({"obs": OBSERVATIONS}))
    packed[data.draw(st.integers(0, len(packed) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(InputError):
        arrays = parse_arrays(bytes(packed), Path("r.npz"), ["obs"])
        assert np.array_equal(arrays.get("obs", OBSERVATIONS), OBSERVATIONS)
