"""Acceleration limits and `speed_scale`, with the real node as a subprocess."""

import signal

import numpy as np
import pytest

pytest.importorskip("rclpy")

from ros_rig import running_node, times
from std_msgs.msg import Float64MultiArray
from test_node import ARM, PARAMETERS, feed, nanoseconds

from groot_trt_ros.demo.arm import follow
from groot_trt_ros.demo.controller import TrajectoryController

SPEED, ACCELERATION, JERK = 1.0, 2.0, 40.0


def test_the_messages_are_one_curve_that_brakes_when_the_node_ends(tmp_path):
    entry = "{max_velocity: 1, has_acceleration_limits: true, max_acceleration: 2}"
    joints = [*ARM, "jaw"]
    text = "joint_limits:\n" + "".join(f"  {joint}: {entry}\n" for joint in joints)
    (tmp_path / "joint_limits.yaml").write_text(text)
    parameters = PARAMETERS | {
        "joint_limits": str(tmp_path / "joint_limits.yaml"),
        "max_joint_jerk": JERK,
        "limits": {joint: {"min": -9, "max": 9} for joint in joints},
        "outputs": {
            "arm": {"topic": "arm", "joints": ARM},
            "hand": {"topic": "jaw", "type": "array", "joints": ["jaw"]},
        },
    }
    with running_node(tmp_path, parameters) as rig:
        rig.listen(Float64MultiArray, "jaw")
        feed(rig)
        rig.start()
        rig.until(lambda: len(rig.heard["arm"]) > 5)
        # The actions are random, so no fixed time is sure to move the arm.
        rig.until(lambda: np.ptp([m.points[0].positions for m in rig.heard["arm"]], 0).max() > 0.06)
        assert "speed_scale" in rig.set("speed_scale", 1.5).reason
        assert rig.set("speed_scale", 0.5).successful
        rig.until(lambda: any(v.value == "0.5" for v in rig.next("diagnostics").status[0].values))
        rig.supervisor.process.send_signal(signal.SIGINT)
        rig.supervisor.process.wait(30)
        rig.wait(0.5)

    messages, first = rig.heard["arm"], rig.heard["arm"][0].header.stamp.sec - 1
    controller = TrajectoryController(ARM, messages[0].points[0].positions)
    for message in messages:  # Small numbers of seconds are exact.
        message.header.stamp.sec -= first
        assert times(message)[0] > 0
    # Each message takes its own time to arrive, which must not matter.
    delays = np.random.default_rng(0).uniform(0, 0.015, len(messages))
    arrivals = np.maximum.accumulate([nanoseconds(m.header.stamp) / 1e9 for m in messages] + delays)
    waiting, path = list(zip(arrivals, messages, strict=True)), []
    for now in np.arange(0.5, arrivals[-1] + 2, 0.004):
        while waiting and waiting[0][0] <= now:
            follow(controller, waiting[0][1], waiting.pop(0)[0])
        path.append(controller.state(now)[0])
    assert not controller.refused and np.ptp(path, axis=0).max() > 0.05
    for order, limit in enumerate([SPEED, ACCELERATION, JERK], start=1):
        assert np.abs(np.diff(path, order, axis=0)).max() / 0.004**order <= 1.01 * limit
    assert len(messages[-1].points) > 1
    steps = np.diff([message.data[0] for message in rig.heard["jaw"]])
    assert steps.any() and abs(steps[-1]) <= ACCELERATION / 30**2
