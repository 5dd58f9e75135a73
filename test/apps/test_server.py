"""NVIDIA's protocol, from a client that is written out here."""

import io
import pickle
import re
import subprocess
import sys
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq
from golden_cases import BACKBONE, Case
from hypothesis import given
from hypothesis import strategies as st

from groot_trt_ros.apps.server.endpoints import Endpoints, token_digest
from groot_trt_ros.remote.wire import Attached, Exchange

CASE = Case("libero_batch2")
LANGUAGE = CASE.about["language_key"]


def as_nd(array):
    fields = {"nd": True, "type": array.dtype.str, "kind": b"", "shape": array.shape}
    return {name.encode(): value for name, value in {**fields, "data": array.tobytes()}.items()}


def as_npy(array):
    np.save(file := io.BytesIO(), array, allow_pickle=True)
    return {"__ndarray_class__": True, "as_npy": file.getvalue()}


def from_nd(fields):
    return np.frombuffer(fields[b"data"], fields[b"type"]).reshape(fields[b"shape"])


def from_npy(fields):
    return np.load(io.BytesIO(fields["as_npy"]))


class SameNoise:
    """So that the server's actions can be compared with NVIDIA's."""

    def __init__(self, policy):
        self._policy, self.reset = policy, policy.reset
        self.describe, self.digests = policy.describe, policy.digests

    def get_action(self, observation, options, noise):
        return self._policy.get_action(observation, options, CASE.noise)


@pytest.fixture(scope="module")
def policy():
    return SameNoise(CASE.load())


def ask(policy, request, form=as_nd, token=None):
    message = request if isinstance(request, bytes) else msgpack.packb(request, default=form)
    return msgpack.unpackb(Endpoints(policy, token).answer(message))


def assert_golden(actions, read, prefix=""):
    expected = {
        k.removeprefix("action."): v for k, v in CASE.alone.items() if k.startswith("action.")
    }
    assert len(expected) == 7 and set(actions) == {prefix + key for key in expected}
    for key, rows in expected.items():
        assert read(actions[prefix + key]).dtype == np.float32
        np.testing.assert_allclose(read(actions[prefix + key]), rows, atol=1e-4)


@pytest.mark.parametrize(("form", "read"), [(as_nd, from_nd), (as_npy, from_npy)])
def test_actions_come_back_in_the_form_of_the_request(policy, form, read):
    data = {"observation": CASE.observation, "options": {"previous_reward": np.zeros((0, 3))}}
    actions, _ = ask(policy, {"data": data}, form)
    assert_golden(actions, read)


@pytest.mark.parametrize("texts", [list, tuple, np.array])
def test_the_simulators_flat_form(policy, texts):
    flat = {f"{g}.{k}": v for g in ("video", "state") for k, v in CASE.observation[g].items()}
    flat[LANGUAGE] = texts(CASE.about["instructions"])
    actions, _ = ask(policy, {"endpoint": "get_action", "data": {"observation": flat}})
    assert_golden(actions, from_nd, "action.")


def test_a_client_can_continue_a_chunk(policy):
    previous = np.full_like(CASE.noise, 0.25)
    options = {"previous_action": previous, "rtc_overlap_steps": 4, "rtc_frozen_steps": 2}
    options |= {"episode_index": 3}
    _, info = ask(policy, {"data": {"observation": CASE.observation, "options": options}})
    assert (from_nd(info["action_pred"])[:, :2] == 0.25).all()


def test_the_small_endpoints(policy):
    assert ask(policy, {"endpoint": "ping"})["status"] == "ok"
    assert ask(policy, {"endpoint": "reset", "data": {"options": None}}) == {}
    video = ask(policy, {"endpoint": "get_modality_config"})["video"]
    assert video["__ModalityConfig__"] and video["__ModalityConfig_class__"]
    assert video["as_json"]["modality_keys"] == ["image", "wrist_image"]


@pytest.mark.parametrize("token", [None, "", "wrong", "sécret ", b"s\xc3\xa9cret", 1])
def test_only_the_token_opens_it(policy, token):
    endpoints = Endpoints(policy, token_digest("sécret"))
    reply = endpoints.answer(msgpack.packb({"endpoint": "kill", "api_token": token}))
    assert "Unauthorized" in msgpack.unpackb(reply)["error"] and not endpoints.is_killed
    endpoints.answer(msgpack.packb({"endpoint": "kill", "api_token": "sécret"}))
    assert endpoints.is_killed


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(policy, tmp_path):
    objects = np.array([Touches(tmp_path / "ran")])
    pickled = {b"nd": True, b"type": "|O", b"shape": [1], b"data": pickle.dumps(objects)}
    for array in (as_npy(objects), pickled, pickled | {b"kind": b"O"}):
        assert "error" in ask(policy, {"endpoint": "ping", "data": array})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (b"", "not msgpack"),
        (b"\x91" * 5000, "not msgpack"),
        ([1], "must be a map"),
        ({"endpoint": "fly"}, "Unknown endpoint 'fly'.*get_action"),
        ({}, "dictionary of observation"),
        ({"data": {"observation": {"video.image": 1}}}, "lacks video.wrist_image"),
        ({"data": {"observation": CASE.observation | {"state": {}}}}, "lacks x"),
        ({"data": as_nd(np.zeros(3)) | {b"shape": [4]}}, "whole arrays"),
        ({"data": as_nd(np.zeros((1 << 40, 0)))}, "over 65536 items"),
        ({"data": [[[]] * 1000] * 100}, "over 65536 items"),
    ],
    ids=range(10),
)
def test_a_bad_request_gets_its_reason(policy, request_, message):
    assert re.search(message, ask(policy, request_)["error"])


@given(st.binary(max_size=40), st.integers(0, 200))
def test_a_damaged_request_is_always_answered(policy, junk, at):
    whole = msgpack.packb({"endpoint": "reset", "data": [as_nd(np.ones(2)), as_npy(np.ones(2))]})
    assert isinstance(ask(policy, whole[:at] + junk + whole[at + len(junk) :]), dict)


def test_attached_frames_are_read_whole_or_not_at_all(policy):
    video = {key: Attached(frames) for key, frames in CASE.observation["video"].items()}
    message = Exchange().write({"data": {"observation": CASE.observation | {"video": video}}})
    assert_golden(ask(policy, message)[0], from_nd)
    for spoilt in (message[:-1], message + b"0", message[:3], message[:1] + message[2:]):
        assert "not msgpack with whole arrays" in ask(policy, spoilt)["error"]


def test_the_command_serves_on_loopback_and_outlives_bad_requests():
    command = [sys.executable, "-m", "groot_trt_ros", "policy_server", "--port", "0"]
    command += ["--model-path", CASE.checkpoint, "--backbone-path", BACKBONE, "--device", "cpu"]
    command += ["--max-message-mb", "2"]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
        zmq.Context() as context,
    ):
        try:
            address = next(line for line in server.stderr if "Listening" in line).split()[-1]
            assert address.startswith("tcp://127.0.0.1:")

            def send(*frames, patience=60_000):
                with context.socket(zmq.REQ) as client:
                    client.linger = 0
                    client.connect(address)
                    client.send_multipart(frames)
                    return msgpack.unpackb(client.recv()) if client.poll(patience) else "dropped"

            assert "--max-message-mb" in send(bytes(3 << 20))["error"]
            assert send(bytes(5 << 20), patience=300) == "dropped"
            assert "one ZeroMQ frame" in send(b"a", b"b")["error"]
            request = msgpack.packb({"data": {"observation": CASE.observation}}, default=as_nd)
            assert from_nd(send(request)[0]["gripper"]).shape == (2, 16, 1)
            assert send(msgpack.packb({"endpoint": "kill"})) is None
            assert server.wait(30) == 0
        finally:
            server.kill()
