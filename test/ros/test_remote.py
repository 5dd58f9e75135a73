"""A node that cannot import torch, with a real server that is frozen, killed and replaced."""

import json
import signal

import numpy as np
import pytest
from golden_cases import Case
from served import Relay, ServerProcess

pytest.importorskip("rclpy")

from rcl_interfaces.srv import GetParameters, ListParameters
from ros_rig import image, sabotaged_node
from std_srvs.srv import Trigger

from groot_trt_ros.cli import check_robot

CHECKPOINT, TOKEN = Case("so100").checkpoint, "open-sesame"
JOINTS = {"single_arm": {"joints": list("abcde")}, "gripper": {"joints": ["jaw"]}}
PARAMETERS = {
    "instruction": "pick up the cube",
    "action_rate": 30,
    "stale_after": 2.0,  # for a busy machine
    "cameras": {key: {"topic": key, "size": "64x48"} for key in ("front", "wrist")},
    "state": JOINTS,
    "actions": JOINTS,
    "outputs": {"hand": {"topic": "hand", "joints": ["jaw"]}},
    "limits": {"jaw": {"min": -200, "max": 200, "max_speed": 50}},
}
NO_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "tokenizers", "onnx", "onnxruntime"]))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remote")
    (folder / "token").write_text("open-barley\n")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with ServerProcess(folder, GROOT_API_TOKEN=TOKEN).start(CHECKPOINT) as server:
        yield server


@pytest.fixture(scope="module")
def rig(folder, server):
    link = {"server": server.address, "server_token_file": str(folder / "token")}
    with sabotaged_node(folder, PARAMETERS | link, NO_TORCH) as rig:
        rig.frames = dict.fromkeys(["front", "wrist"], image(np.full((48, 64, 3), 99, np.uint8)))
        rig.joints = {"/joint_states": dict.fromkeys([*"abcde", "jaw"], 0)}
        assert not rig.transition("configure") and "refuses the token" in rig.log
        (folder / "token").write_text(TOKEN)
        rig.start()
        rig.until_status("running")
        yield rig


def resume(rig):
    return rig.call(Trigger, "resume")


def recover(rig):
    rig.until(lambda: resume(rig).success)
    rig.until_status("running")


def test_diagnostics_separate_the_network_from_inference(rig, server):
    def values():
        return {pair.key: pair.value for pair in rig.next("diagnostics").status[0].values}

    while "network (ms)" not in (found := values()):
        pass
    assert float(found["inference (ms)"]) > 0 and float(found["network (ms)"]) > 0
    assert found["server"] == server.address and found["checkpoint"] == str(CHECKPOINT)
    names = rig.call(ListParameters, "list_parameters").result.names
    assert TOKEN not in str(
        [found, rig.call(GetParameters, "get_parameters", names=names), rig.log]
    )


def test_a_frozen_server_holds_the_robot(rig, server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        rig.until_status("held")
        rig.until(lambda: "has not answered within 1.95 s" in rig.log)
        rig.until(lambda: "not answered" in resume(rig).message)
    finally:
        server.process.send_signal(signal.SIGCONT)
    recover(rig)


def test_a_server_that_comes_back_must_have_the_same_weights(rig, server, so100_copy):
    server.process.kill()
    rig.until_status("held")
    rig.until(lambda: "cannot be reached" in resume(rig).message)
    server.start(CHECKPOINT)
    recover(rig)

    [file, *_] = so100_copy.glob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-4] + bytes(4))
    server.process.kill()
    rig.until_status("held")
    server.start(so100_copy)
    rig.until(lambda: "other weights" in rig.log)
    assert "other weights" in resume(rig).message
    assert rig.transition("deactivate") and rig.transition("cleanup")
    rig.start()
    rig.until_status("running")


def test_check_robot_tries_the_link(server, run_command, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GROOT_API_TOKEN", TOKEN)
    config = tmp_path / "robot.yaml"
    section = PARAMETERS | {"stale_after": 0.3}
    config.write_text(json.dumps({"/**": {"ros__parameters": section}}))
    with Relay(server.address, delay=lambda: 0.15) as relay, pytest.raises(SystemExit, match="1"):
        run_command(check_robot, "--config", config, "--server", relay.address, "--seconds", 0)
    report = capsys.readouterr().out
    assert "FAIL Link: A call of 5" in report and "would hold the robot" in report
    assert "GPU:" not in report and "torch" not in report
