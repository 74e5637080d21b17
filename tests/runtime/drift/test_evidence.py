"""What counts as evidence of a change, on a model whose errors are known."""

import numpy as np
import pytest

from reflexarc.runtime.drift.files import Baseline
from reflexarc.runtime.drift.motion import Samples
from reflexarc.runtime.drift.torque_model import shapes
from reflexarc.runtime.drift.watches import JointWatch

LIMIT_NM, SPREAD_NM = 0.1, 0.1


def baseline(learned_frictions_nm):
    """Of one joint, whose torque is its friction. Each network has learned a value of its own."""
    networks = [[np.zeros(shape) for shape in shapes(4, 1, 1)] for _ in learned_frictions_nm]
    for network, friction_nm in zip(networks, learned_frictions_nm, strict=True):
        network[-1][3, 0] = friction_nm / SPREAD_NM
    limits = {"delay_limit_ms": 3, "friction_limit_nm": LIMIT_NM, "misfit_limit": 20}
    model = {
        "hidden": 1,
        "motion_mean": [0] * 4,
        "motion_scale": [1] * 4,
        "torque_mean": [0],
        "torque_scale": [SPREAD_NM],
        "networks": [[part.ravel().tolist() for part in network] for network in networks],
    }
    joints = {"knee": {"delay_ms": 1, "sliding": 1, **limits}}
    about = {"seconds": 600, "world": "sim", "made_with": {}, "imu": None}
    return Baseline.model_validate(about | {"joints": joints, "model": model})


def warnings(baseline, frictions_nm, held_s=3, offset_nm=0.0, forward_share=0.5):
    """A second of motion for each friction."""
    random, watch, signs = np.random.default_rng(0), JointWatch(baseline), []
    for second, friction_nm in enumerate(frictions_nm):
        sliding = np.where(random.random((50, 1)) < forward_share, 1.0, -1.0)
        torque = friction_nm * sliding + offset_nm + random.normal(0, SPREAD_NM, (50, 1))
        motion, command = (
            np.hstack([np.zeros((50, 3)), sliding]),
            np.full((50, 1), second // held_s),
        )
        samples = Samples(motion, torque, sliding, random.normal(size=(50, 1)), command)
        signs += watch.look(samples, np.ones((50, 1)))
    return [sign for sign in signs if sign.strength > 1]


@pytest.mark.parametrize("held_s", [3, 1000])
@pytest.mark.parametrize(("friction_nm", "said"), [(0.5, "risen"), (0.1, "fallen")])
def test_a_lasting_change_is_named_with_its_size(friction_nm, said, held_s):
    found = warnings(baseline([0.29, 0.3, 0.31]), [0.3] * 20 + [friction_nm] * 8, held_s)
    assert {sign.code for sign in found} == {"drift_friction"}
    assert said in found[-1].message
    assert float(found[-1].message.split()[-3]) == pytest.approx(0.2, abs=0.03)


def test_a_change_that_the_networks_dispute_is_no_evidence():
    assert warnings(baseline([0, 0.3, 0.6]), [0.5] * 120) == []


def test_the_same_small_error_does_not_add_up_under_a_steady_command():
    roughly, frictions_nm = baseline([0.26, 0.3, 0.34]), [0.3] * 3 + [0.42] * 120
    assert warnings(roughly, frictions_nm, held_s=1000) == []
    assert warnings(roughly, frictions_nm, held_s=3)


def test_one_wild_second_is_no_warning():
    assert warnings(baseline([0.3] * 3), [0.3] * 20 + [5] + [0.3] * 20) == []


def test_an_offset_in_a_mostly_forward_motion_is_not_taken_for_friction():
    assert warnings(baseline([0.3] * 3), [0.3] * 120, offset_nm=0.13, forward_share=0.8) == []
