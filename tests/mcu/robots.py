"""The test robots, moved onto the bridge."""

from support import REMOVE

BUTTON = {"type": "estop", "device": "bridge", "bus": "board", "options": {"input": 1}}


def line(port, baud=921_600):
    return {"port": f"/dev/ttyACM{port}", "baud": baud}


def arm_on_a_board(arm, changes=(), policy=()):
    joints = {"buses": {"board": line(0)}, "defaults.*.device": "bridge", "defaults.*.bus": "board"}
    return arm.edit(joints | dict(changes), policy)


def balancer_on_a_board(balancer, changes=(), policy=()):
    """Its wheels and its IMU share one board."""
    imu = {"sensors.imu.device": "bridge", "sensors.imu.bus": "board"}
    return arm_on_a_board(balancer, imu | dict(changes), policy)


def balancer_on_two_boards(balancer, changes=(), policy=()):
    """One has only the wheels, and the other only sensors."""
    apart = {"buses.senses": line(1), "sensors.imu.bus": "senses", "sensors.imu.rate_hz": REMOVE}
    return balancer_on_a_board(balancer, apart | dict(changes), policy)
