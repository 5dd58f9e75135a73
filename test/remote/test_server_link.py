"""The node's link to a server, without ROS."""

import time
from contextlib import closing, contextmanager

import pytest
import zmq.auth
from golden_cases import Case
from served import Relay, answering, serving

from groot_trt_ros import PolicyError
from groot_trt_ros.apps.check.link import check_link
from groot_trt_ros.apps.server.endpoints import Endpoints
from groot_trt_ros.processing.observation import made_up_observation
from groot_trt_ros.remote.wire import Exchange
from groot_trt_ros.robot import server_link
from groot_trt_ros.robot.inference import Inference
from groot_trt_ros.robot.parameters import read_settings
from groot_trt_ros.robot.server_link import ServerLink

JOINTS = {"single_arm": list("abcde"), "gripper": ["jaw"]}
PARAMETERS = {
    **{f"cameras.{key}.topic": key for key in ("front", "wrist")},
    **{f"cameras.{key}.size": "64x48" for key in ("front", "wrist")},
    **{f"{group}.{key}.joints": JOINTS[key] for key in JOINTS for group in ("state", "actions")},
}


@pytest.fixture(scope="module")
def local():
    with Case("so100").load() as policy:
        yield policy


@contextmanager
def linked(address, **changes):
    """Yield the link, its wiring, and what makes one call."""
    settings = read_settings(PARAMETERS | {"server": address} | changes)
    with closing(ServerLink(settings)) as link:
        inference, info = Inference(settings, link.policy, link=link), link.policy.describe()
        observation = made_up_observation(info.embodiment, info.shape)
        yield link, inference.wiring, lambda: inference(observation, None, bool)


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_call_without_an_answer_is_a_fault_at_once(local, monkeypatch):
    monkeypatch.setattr(server_link, "_LONGEST_SILENCE", 60)  # So nothing else asks.
    with (
        serving(local) as address,
        Relay(address) as relay,
        linked(relay.address) as (link, _, act),
    ):
        relay.is_silent, link.policy.server.timeout = True, 0.1
        with pytest.raises(PolicyError):
            act()
        assert "has not answered within 0.10 s" in link.fault


@pytest.fixture
def with_token(local, tmp_path):
    """A link, its call, its token's file, and what swaps in the server of the token old or new."""
    (file := tmp_path / "token").write_text("old")
    with (
        serving(local, "old") as old,
        serving(local, "new") as new,
        Relay(old) as relay,
        linked(relay.address, server_token_file=str(file)) as (link, _, act),
    ):
        yield link, act, file, lambda token: relay.switch_to({"old": old, "new": new}[token])


def test_a_new_token_is_read_from_its_file(with_token):
    link, act, file, serve_with = with_token
    serve_with("new")
    until(lambda: "refuses the token" in str(link.fault))
    file.write_text("new")
    until(lambda: not link.fault)
    assert list(act()) == list(JOINTS)


def test_a_token_that_still_works_does_not_need_its_file(with_token):
    link, _, file, serve_with = with_token
    file.unlink()
    serve_with("new")
    until(lambda: "refuses the token" in str(link.fault))
    serve_with("old")
    until(lambda: not link.fault)


def test_a_server_that_comes_back_is_warmed_up_first(local):
    endpoints, asked = Endpoints(local, None), []

    def answer(message):
        asked.append(Exchange().read(message)["endpoint"])
        return endpoints.answer(message)

    with (
        serving(local) as before,
        answering(answer) as after,
        Relay(before) as relay,
        linked(relay.address) as (link, *_),
    ):
        relay.cut_after = 1
        until(lambda: "closed the connection" in str(link.fault))
        relay.switch_to(after)
        relay.cut_after = None
        until(lambda: not link.fault)
    assert asked[0] == "prepare"


def test_the_certificate_and_the_jpeg_quality_are_used(local, tmp_path):
    public, secret = zmq.auth.create_certificates(tmp_path, "server")
    endpoints, messages = Endpoints(local, None), []

    def answer(message):
        messages.append(message)
        return endpoints.answer(message)

    with (
        answering(answer, secret) as address,
        linked(address, server_certificate=public, server_jpeg_quality=90) as (*_, act),
    ):
        act()
    assert any(b"JFIF" in message for message in messages)


def test_another_embodiment_is_refused(local):
    with serving(local) as address, pytest.raises(PolicyError, match="libero_sim"):
        ServerLink(read_settings(PARAMETERS | {"server": address, "embodiment_tag": "libero_sim"}))


def test_check_robot_passes_a_link_that_is_fast_enough(local):
    with serving(local) as address, linked(address, action_rate=1) as (link, wiring, _):
        [finding] = check_link(link, wiring)
    assert finding.level == "OK" and "are inference" in finding.text
