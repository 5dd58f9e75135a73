"""The client against a double of NVIDIA's server, in the forms of April and of August 2026."""

import msgpack
import numpy as np
import pytest
from golden_cases import Case, with_prefix
from served import answering

from groot_trt_ros import Policy, PolicyError
from groot_trt_ros.remote.wire import Exchange
from groot_trt_ros.robot.inference import Inference
from groot_trt_ros.robot.parameters import read_settings
from groot_trt_ros.robot.server_link import ServerLink

CASE = Case("so100")
JOINTS = {"single_arm": list("abcde"), "gripper": ["jaw"]}
PARAMETERS = {
    **{f"cameras.{key}.topic": key for key in ("front", "wrist")},
    **{f"{group}.{key}.joints": JOINTS[key] for key in JOINTS for group in ("state", "actions")},
}


@pytest.fixture(scope="module", params=["__ModalityConfig__", "__ModalityConfig_class__"])
def address(request):
    policy, marker = CASE.load(), request.param

    def get_action(observation, options=None):
        assert all(rows.dtype == np.float32 for rows in observation["state"].values())
        actions, _ = policy.get_action(observation, noise=CASE.noise)
        return dict(reversed(actions.items())), {}

    def get_modality_config():
        configs = policy.get_modality_config().items()
        return {name: {marker: True, "as_json": config.model_dump()} for name, config in configs}

    def answer(message):
        exchange = Exchange()
        given = exchange.read(message)
        try:
            if (name := given["endpoint"]) == "get_action":
                assert (b"as_npy" in message) == marker.endswith("class__")
                return exchange.write(get_action(**given["data"]))
            if name not in (others := {"ping": dict, "get_modality_config": get_modality_config}):
                raise ValueError(f"Unknown endpoint: {name}")
            return exchange.write(others[name]())
        except Exception as error:
            return msgpack.packb({"error": str(error)})

    with answering(answer) as address:
        yield address


def test_its_actions_come_in_the_checkpoints_order(address):
    with Policy.connect(address) as policy:
        actions, _ = policy.get_action(CASE.observation)
    assert list(actions) == ["single_arm", "gripper"]
    for key, rows in with_prefix(CASE.expected, "action.").items():
        np.testing.assert_allclose(actions[key], rows, atol=1e-4)


def test_what_it_would_ignore_is_refused(address):
    with Policy.connect(address) as policy:
        for more in ({"noise": CASE.noise}, {"options": {"previous_targets": {}}}):
            with pytest.raises(PolicyError, match="would ignore noise and real-time chunking"):
                policy.get_action(CASE.observation, **more)
    with pytest.raises(PolicyError, match="no JPEG"):
        Policy.connect(address, jpeg_quality=90)


def configure(address, **changes):
    settings = read_settings(PARAMETERS | {"server": address} | changes)
    link = ServerLink(settings)
    try:
        return Inference(settings, link.policy, link=link)
    finally:
        link.close()


def test_the_node_cross_fades_and_says_so(address):
    inference = configure(address)
    assert not inference.wiring.settings.rtc and "cross-faded" in inference.warnings[0]
    found = [(part.key, part.width, part.relative_to) for part in inference.wiring.robot.actions]
    assert found == [("single_arm", 5, "single_arm"), ("gripper", 1, None)]


def test_a_server_that_now_has_other_keys_is_refused(address):
    with Policy.connect(address) as policy:
        policy.check(is_recovering=True)
        policy._modalities = Case("libero").load().describe().embodiment.modalities
        with pytest.raises(PolicyError, match="other keys"):
            policy.check(is_recovering=True)


POSE = {"joints": None, "type": "pose", "topic": "tool", "frame_id": "base"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"state.single_arm.joints": list("abcd")}, "as many values as in training"),
        ({"actions.gripper.joints": ["jaw", "thumb"]}, "has 2 names, but the checkpoint has 1"),
        ({"state.gripper.joints": None}, "Set state.gripper.joints"),
        ({"noise_seed": 0}, "draws its own noise"),
        ({f"state.gripper.{name}": value for name, value in POSE.items()}, "convention"),
        (
            {f"state.gripper.{name}": value for name, value in (POSE | {"values": ["qw"]}).items()},
            "training's range",
        ),
    ],
)
def test_the_node_guesses_nothing_that_it_cannot_know(address, changes, message):
    with pytest.raises(PolicyError, match=message):
        configure(address, **changes)
