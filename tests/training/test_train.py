import json

import numpy as np
import pytest

from reflexarc.models.progress import Quiet
from reflexarc.runtime.errors import InputError
from reflexarc.training.task import load_task

from support import REMOVE, ROOT, Files, reflexarc

TOWARDS_A_TARGET = """
import numpy as np
def reward(motion):
    return np.exp(-10 * np.square(motion.action - [0.5, -0.3]).sum(axis=1))
"""


class Poller(Quiet):
    def __init__(self, updates=np.inf):
        self.notices, self.updates = [], updates
        self.notify = self.notices.append

    def describe(self, what):
        self.updates -= 1
        if self.updates <= 0:
            raise KeyboardInterrupt


def task(files, text):
    (path := files.robot.with_name("task.py")).write_text(text)
    return path


def train(files, poller=None, **changes):
    from reflexarc.training.train import Training, TrainingConfig  # torch is slow to import

    small = {"envs": 8, "hidden": [16], "jobs": 1, "quantize": False, "steps": 512}
    plan = TrainingConfig(*files, files.robot.with_name("out"), **small | changes)
    return Training(plan, poller or Poller()).run()


def test_ppo_learns_and_the_loop_gets_that_network(arm):
    arm.edit(policy={"network": REMOVE, "rate_hz": 200, "action.scale": 0.1})
    report = train(arm, task=task(arm, TOWARDS_A_TARGET), steps=12_000, envs=4, randomize="none")
    with Files(arm.robot, report["float_policy"]).session("sim") as session:
        session.run(0.1)
        assert session.pipeline.step() is None
        assert session.pipeline.action == pytest.approx([0.5, -0.3], abs=0.15)


def test_one_command_goes_from_a_teacher_to_an_int8_policy_that_balances(balancer, tmp_path):
    options = "--steps", 1, "--envs", 24, "--hidden", "48,48", "--jobs", 1
    options += "--task", ROOT / "training/tasks/balancer.py", "-o", tmp_path / "out", "--json"
    result = reflexarc("train", *balancer.edit(policy={"network": REMOVE}), *options)
    report = json.loads(result.stdout)
    assert report["ok"] and "imitating the teacher" in result.stderr
    drive = "--on", "wire", "--command", "vx=0.5", "--duration", 5, "--json"
    summary = json.loads(reflexarc("run", balancer.robot, report["policy"], *drive).stdout)
    assert summary["ok"] and summary["precision"] == "int8" and summary["distance_m"] > 1.5


def test_an_interrupted_training_goes_on_where_it_was(balancer):
    with pytest.raises(KeyboardInterrupt):
        train(balancer, poller := Poller(updates=2), steps=1024, randomize="auto")
    assert "saved at step 512" in poller.notices[-1]
    before = train(balancer, steps=512, randomize="auto")
    model = Files(balancer.robot, before["float_policy"]).pipeline().digest
    assert train(balancer, steps=512, randomize="auto") == before
    assert Files(balancer.robot, before["float_policy"]).pipeline().digest == model

    after = train(balancer, poller := Poller(), steps=1024, randomize="auto")
    assert "going on from step 512" in poller.notices[0]
    assert Files(balancer.robot, after["float_policy"]).pipeline().digest != model
    rows = balancer.robot.with_name("out").joinpath("progress.csv").read_text().splitlines()
    assert [row.split(",")[0] for row in rows] == ["steps", "256", "512", "768", "1024"]
    assert len(list(balancer.robot.parent.glob("out/float/*.onnx"))) == 1


def test_a_changed_actuator_model_and_a_strangers_log_are_noticed(balancer):
    model = json.loads((ROOT / "models/actuators/shipped/ak80-6.actuator.json").read_text())
    (path := balancer.robot.with_name("wheel.actuator.json")).write_text(json.dumps(model))
    report = train(balancer.edit({"defaults.*.actuator": path.name}), steps=1)
    assert report["passed"] in (None, 0)  # the staggered first episodes were not passed
    model["motors"][0]["physics"]["delay_s"] = 0.03
    path.write_text(json.dumps(model))
    with pytest.raises(InputError, match="another actuator model"):
        train(balancer)
    path.with_name("out").joinpath("checkpoint.pt").unlink()
    with pytest.raises(InputError, match=r"progress\.csv exists"):
        train(balancer)


def test_a_checkpoint_of_something_else_is_left_alone(balancer):
    train(balancer, steps=1)
    checkpoint = balancer.robot.with_name("out") / "checkpoint.pt"
    saved = checkpoint.read_bytes()
    with pytest.raises(InputError, match="another --hidden"):
        train(balancer, hidden=[8])
    with pytest.raises(InputError, match="another policy file"):
        train(balancer.edit(policy={"gains.kd": 0.2}))
    assert checkpoint.read_bytes() == saved
    checkpoint.write_bytes(saved[:1000])
    with pytest.raises(InputError, match="damaged"):
        train(balancer)


@pytest.mark.parametrize(
    "text, message",
    [
        ("def reward(:\n", r"task.py.*SyntaxError.*line 1"),
        ("x = 1\nimport absent\n", r"task.py, line 2: ModuleNotFoundError"),
        ("def rewards(motion): ...", r"define a function `reward"),
        ("def reward(motion):\n    return motion.speed\n", r"task.py, line 2: AttributeError"),
    ],
)
def test_a_mistake_in_a_task_names_its_line(balancer, text, message):
    with pytest.raises(InputError, match=message):
        load_task(task(balancer, text)).reward(None)
