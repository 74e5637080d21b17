from concurrent.futures import ThreadPoolExecutor

from reflexarc.robot.calibration.prompts import Measured
from reflexarc.robot.calibration.store import CalibrationStore
from reflexarc.runtime.files.calibration_place import beside, load_calibration
from reflexarc.runtime.files.robot import load_robot

from support import calibrate_as_written


def test_calibrations_that_overlap_keep_each_others_entries(arm):
    robot, path = load_robot(arm.robot), beside(arm.robot)
    calibrate_as_written(arm)
    entries = load_calibration(path, robot).entries()
    path.unlink()
    stores = {name: CalibrationStore(robot, path) for name in entries}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: stores[name].add({name: Measured(entries[name], [])}), entries))
    assert load_calibration(path, robot).entries() == entries

    first, second = CalibrationStore(robot, path), CalibrationStore(robot, path)
    first.forget(["shoulder"])
    second.add({"elbow": Measured(entries["elbow"], [])})
    assert "shoulder" not in load_calibration(path, robot).entries()
    assert second.report()["uncalibrated"] == ["shoulder"]
