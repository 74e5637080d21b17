import numpy as np
import pytest

from reflexarc.hil.gate.factors import FACTORS
from reflexarc.training.env import TwinVectorEnv
from reflexarc.training.env.ranges import Ranges
from reflexarc.training.env.setup import set_up


def after(ranges, episodes, copes):
    random = np.random.default_rng(0)
    for _ in range(episodes):
        drawn, pin = ranges.draw(random)
        if pin:
            low, high, _ = drawn[name := pin.edge[0]]
            assert low == high
            ranges.learn(pin, copes(name, high))
    return ranges.now()


def test_each_range_widens_as_far_as_the_policy_copes(balancer):
    def copes(name, value):
        return value < 25 if name == "delay_ms" else value > 0.9 if name == "gains" else True

    scenario = set_up(*balancer).scenario
    grown = after(Ranges(scenario, "auto"), 5000, copes)
    assert grown["delay_ms"][:2] == pytest.approx((0, 25), abs=3.8)
    assert grown["gains"][:2] == pytest.approx((0.9, 1.6), abs=0.03)
    assert grown["push_m_s"][:2] == (0.5, 2)
    assert all(FACTORS[n].allowed[0] <= low <= high for n, (low, high, _) in grown.items())
    assert after(Ranges(scenario, "fixed"), 100, copes) == scenario.ranges


def test_many_robots_at_one_edge_move_it_only_once(balancer):
    ranges, random = Ranges(set_up(*balancer).scenario, "auto"), np.random.default_rng(0)
    for pin in [pin for _ in range(2000) if (pin := ranges.draw(random)[1])]:
        ranges.learn(pin, True)
    assert set(ranges.reach.values()) == {0.75}


def test_a_value_that_the_user_has_fixed_stays(balancer):
    (path := balancer.robot.with_name("gate.toml")).write_text("format = 1\nranges.delay_ms = 7")
    ranges = Ranges(set_up(*balancer, settings=path).scenario, "auto")
    assert after(ranges, 2000, lambda *_: True)["delay_ms"][:2] == (7, 7)


@pytest.mark.parametrize("max_tilt_rad, widens", [(0.8, True), (0.3, False)])
def test_the_episodes_themselves_move_the_ranges(balancer, max_tilt_rad, widens):
    path = balancer.robot.with_name("gate.toml")
    path.write_text("format = 1\nduration_s = 1\n[commands]\nvx = 0\nyaw_rate = 0")
    balancer.edit({"safety.max_tilt_rad": max_tilt_rad}, {"rate_hz": 20})
    env = TwinVectorEnv(*balancer, num_envs=32, randomize="auto", settings=path)
    env.reset(seed=0)
    for _ in range(120 if widens else 3):
        env.step(np.zeros((32, 2)))
    reaches = list(env.fleet.ranges.reach.values())
    assert np.mean(reaches) > 0.55 if widens else np.mean(reaches) < 0.4
