"""`Policy.connect` against this package's server, over real sockets on loopback."""

import shutil
import socket
import threading
import time
from contextlib import closing

import numpy as np
import pytest
import torch
import zmq.auth
from golden_cases import BACKBONE, NAMES, Case, with_prefix
from served import Relay, answering, over_http, serving

from groot_trt_ros import Policy, PolicyError
from groot_trt_ros.apps.server.endpoints import Endpoints
from groot_trt_ros.remote.frames import as_jpeg, read_frames
from groot_trt_ros.remote.links import LinkError, link_maker
from groot_trt_ros.remote.tokens import read_token
from groot_trt_ros.remote.wire import Exchange

CASE = Case("so100")


@pytest.fixture(scope="module")
def local():
    with CASE.load() as policy:
        yield policy


@pytest.fixture(scope="module")
def address(local):
    with serving(local) as address:
        yield address


@pytest.fixture(params=["tcp", "http"])
def relay(request, local, address):
    """A link of either kind. The fleet's own tests have Ray behind the second."""
    with (
        over_http(Endpoints(local, None).answer) as url,
        Relay(address if request.param == "tcp" else url) as relay,
    ):
        yield relay


@pytest.mark.parametrize("name", NAMES)
def test_the_goldens(name):
    case = Case(name)
    with case.load() as local, serving(local) as address, Policy.connect(address) as policy:
        actions, info = case.run(policy)
        assert case.error(info["action_pred"])[1] <= 1e-4
        for key, rows in case.run(local)[0].items():
            assert np.array_equal(actions[key], rows) and actions[key].flags.writeable
        assert list(actions) == policy.get_modality_config()["action"].modality_keys
        assert policy.get_modality_config() == local.get_modality_config() and policy.reset() == {}


def test_frames_are_shrunk_and_jpeg_makes_them_smaller_still(address):
    raw, sent = sum(frames.nbytes for frames in CASE.observation["video"].values()), []
    for quality in (None, 90):
        with Relay(address) as relay, Policy.connect(relay.address, jpeg_quality=quality) as policy:
            actions, info = CASE.run(policy)
            sent.append(len(relay.sent))
        assert info["network_ms"] > 0 and info["inference_ms"] > 0
    assert sent[0] < raw / 3 and sent[1] < sent[0] / 3
    expected = with_prefix(CASE.expected, "action.")["single_arm"]
    assert 0 < np.abs(actions["single_arm"] - expected).max() < 0.02 * np.ptp(expected)


def test_jpeg_keeps_the_order_of_samples_times_and_colours():
    levels = np.arange(12, dtype=np.uint8).reshape(2, 2, 1, 1, 3) * 20
    frames = np.tile(levels, (1, 1, 16, 24, 1))
    assert np.abs(read_frames(as_jpeg(frames, 95)) - frames.astype(int)).max() <= 2


@pytest.mark.parametrize("files", [[[b"\xff\xd8 no picture"]], 3, "huge"])
def test_bad_jpeg_is_refused(files):
    if files == "huge":
        files = as_jpeg(np.zeros((1, 1, 1024, 1024, 3), np.uint8), 1)["jpeg"] * 40
    with pytest.raises(PolicyError, match="Cannot decode"):
        read_frames({"jpeg": files})


def test_a_flood_of_tiny_jpeg_files_is_refused_unopened(address):
    video = {key: {"jpeg": [[b"no picture"] * 13] * 5} for key in CASE.observation["video"]}
    with Policy.connect(address) as policy, pytest.raises(PolicyError, match="there are over 64"):
        policy._ask("infer", observation={"video": video}, options=None, noise=None)


@pytest.mark.parametrize("convert", [np.ndarray.tolist, np.float64, torch.from_numpy])
def test_a_state_is_taken_in_the_same_forms_as_on_board(local, address, convert):
    state = {key: convert(rows) for key, rows in CASE.observation["state"].items()}
    request = CASE.observation | {"state": state | {"unused": object()}}, None, CASE.noise
    with Policy.connect(address) as policy:
        found, expected = (each.get_action(*request)[0]["single_arm"] for each in (policy, local))
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("convert", [np.complex64, lambda rows: torch.tensor(rows).bfloat16()])
def test_a_state_that_cannot_be_sent_is_named(address, convert):
    state = {key: convert(rows) for key, rows in CASE.observation["state"].items()}
    with Policy.connect(address) as policy, pytest.raises(PolicyError, match="single_arm.* must"):
        policy.get_action(CASE.observation | {"state": state})


def test_mistakes_are_named_as_on_board(address):
    with Policy.connect(address) as policy:
        with pytest.raises(PolicyError, match="lacks single_arm"):
            policy.get_action(CASE.observation | {"state": {}})
        state = {key: rows * np.nan for key, rows in CASE.observation["state"].items()}
        with pytest.raises(PolicyError, match="single_arm.* holds NaN"):
            policy.get_action(CASE.observation | {"state": state})
        with pytest.raises(PolicyError, match="rtc_overlap_step"):
            policy.get_action(CASE.observation, {"rtc_overlap_step": 2})
        with pytest.raises(PolicyError, match="Only arrays, numbers and text"):
            policy.get_action(CASE.observation, {"previous_action": object()})
        CASE.assert_matches(policy)
    with pytest.raises(PolicyError, match="closed"):
        CASE.run(policy)


def test_a_late_reply_is_never_taken_for_the_next(relay):
    with Policy.connect(relay.address) as policy:
        relay.is_silent, policy.server.timeout = True, 0.3
        with pytest.raises(PolicyError, match=r"not answered within 0\.30 s"):
            policy.get_action(CASE.observation, noise=-CASE.noise)
        relay.is_silent, policy.server.timeout = False, 30
        CASE.assert_matches(policy)


def test_a_reply_that_is_read_after_its_deadline_is_not_used(address, monkeypatch):
    with Policy.connect(address) as policy:
        [link], policy.server.timeout = policy.server._idle, 0.05

        def slowly(request, seconds, exchange=link.exchange):
            time.sleep(seconds)  # as if this thread had not got a core in time
            return exchange(request, 30)

        monkeypatch.setattr(link, "exchange", slowly)
        with pytest.raises(PolicyError, match="not answered within"):
            CASE.run(policy)


def test_the_networks_time_leaves_out_the_inference(address):
    with Policy.connect(address) as policy:
        started = time.perf_counter()
        _, info = CASE.run(policy)
        assert info["network_ms"] + info["inference_ms"] <= 1000 * (time.perf_counter() - started)


def test_a_look_up_that_hangs_ends_at_the_deadline(monkeypatch):
    answered = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: answered.wait(30) and [])
    with pytest.raises(PolicyError, match=r"not answered within 0\.20 s"):
        Policy.connect("http://localhost:1", timeout=0.2)
    answered.set()


def test_a_cut_reply_is_named_and_the_next_is_whole(relay):
    with Policy.connect(relay.address) as policy:
        relay.cut_after = 500
        with pytest.raises(PolicyError, match="closed the connection before its reply was whole"):
            CASE.run(policy)
        relay.cut_after = None
        CASE.assert_matches(policy)


def test_a_reply_of_several_frames_is_refused_and_the_next_is_read(local):
    endpoints, extra = Endpoints(local, None), []
    with (
        answering(lambda message: [endpoints.answer(message), *extra]) as address,
        Policy.connect(address) as policy,
    ):
        extra.append(b"more")
        with pytest.raises(PolicyError, match="several frames"):
            policy.reset()
        extra.clear()
        CASE.assert_matches(policy)


def test_a_connection_that_ended_between_two_calls_is_replaced(relay):
    with Policy.connect(relay.address) as policy:
        relay.switch_to(relay.target)
        while policy.server._idle[-1].is_open():
            time.sleep(0.01)
        CASE.assert_matches(policy)


def test_a_lost_replica_is_tried_again_and_an_overload_is_not(local):
    statuses = [200, 200, 500, 200, 503]
    with over_http(Endpoints(local, None).answer, statuses) as url, Policy.connect(url) as policy:
        CASE.assert_matches(policy)
        with pytest.raises(PolicyError, match="overloaded"):
            CASE.run(policy)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda actions: actions.pop("gripper"), "lacks gripper"),
        (lambda actions: actions.update(gripper=actions["gripper"] * np.nan), "NaN"),
        (lambda actions: actions.update(gripper=actions["single_arm"]), "must be float32"),
        (None, "cut short or damaged"),
    ],
)
def test_a_wrong_reply_is_refused(local, spoil, cause):
    endpoints = Endpoints(local, None)

    def answer(message):
        reply = endpoints.answer(message)
        if Exchange().read(message)["endpoint"] != "infer":
            return reply
        if not spoil:
            return reply[:-9]
        spoil((content := Exchange().read(reply))[0])
        return Exchange().write(content)

    with (
        answering(answer) as address,
        Policy.connect(address) as policy,
        pytest.raises(PolicyError, match=cause),
    ):
        CASE.run(policy)


@pytest.mark.parametrize(
    "change", ["weights", "statistics", "config", "tokenizer", "letterbox", "denoising_steps"]
)
def test_another_policy_at_the_same_address_is_refused(address, so100_copy, edit, change):
    choices = {"letterbox": {"letterbox": True}, "denoising_steps": {"denoising_steps": 2}}
    other = Case("so100")
    other.checkpoint = so100_copy
    if change == "weights":
        [file, *_] = so100_copy.glob("*.safetensors")
        file.write_bytes(file.read_bytes()[:-4] + bytes(4))
    elif change == "statistics":
        path = f"{CASE.tag}/state/gripper"
        edit(so100_copy / "statistics.json", {f"{path}/{name}/0": 500 for name in ("max", "q99")})
    elif change == "config":
        edit(so100_copy / "config.json", {"attend_text_every_n_blocks": 1})
        assert CASE.error(CASE.run(other.load())[1]["action_pred"])[1] > 1e-3
    elif change == "tokenizer":
        backbone = shutil.copytree(BACKBONE, so100_copy / "backbone")
        edit(backbone / "tokenizer.json", {"model/merges": []})
        choices[change] = {"backbone_path": backbone}
    with (
        serving(other.load(**choices.get(change, {}))) as swapped,
        Relay(address) as relay,
        Policy.connect(relay.address) as policy,
    ):
        relay.switch_to(swapped)
        policy.server._close_idle_links()
        with pytest.raises(PolicyError, match="other weights or settings"):
            CASE.run(policy)


def test_a_copy_of_the_policy_in_another_folder_is_the_same(address, so100_copy):
    other = Case("so100")
    other.checkpoint = so100_copy
    with (
        serving(other.load()) as moved,
        Relay(address) as relay,
        Policy.connect(relay.address) as policy,
    ):
        relay.switch_to(moved)
        policy.server._close_idle_links()
        CASE.assert_matches(policy)


def test_the_token(local, monkeypatch):
    with serving(local, "open sesame") as address:
        with pytest.raises(PolicyError, match="needs a token.*GROOT_API_TOKEN"):
            Policy.connect(address)
        with pytest.raises(PolicyError, match="refuses the token") as refusal:
            Policy.connect(address, "open barley")
        assert "barley" not in str(refusal.value)
        monkeypatch.setenv("GROOT_API_TOKEN", "open sesame")
        with Policy.connect(address) as policy:
            CASE.assert_matches(policy)


@pytest.mark.parametrize(
    "content",
    [b"s3cret", b"s3cret\n", b"\xef\xbb\xbfs3cret \r\n\r\n", "s3cret\r\n".encode("utf-16")],
)
def test_a_tokens_file_as_editors_save_it(tmp_path, content):
    (tmp_path / "token").write_bytes(content)
    assert read_token(tmp_path / "token") == "s3cret"


@pytest.mark.parametrize("content", [None, b"\n", b"s3cret\nmore", b"\xffs3cret"])
def test_a_bad_tokens_file_is_refused_without_its_content(tmp_path, content):
    if content:
        (tmp_path / "token").write_bytes(content)
    with pytest.raises(PolicyError, match="token") as refusal:
        read_token(tmp_path / ("token" if content else "s3cret"))
    assert "s3cret" not in str(refusal.value).replace(str(tmp_path), "")


def test_curve_hides_the_token_and_knows_its_server(local, tmp_path):
    public, secret = zmq.auth.create_certificates(tmp_path, "server")
    strangers, _ = zmq.auth.create_certificates(tmp_path, "stranger")
    with serving(local, "open sesame", secret) as address, Relay(address) as relay:
        with Policy.connect(relay.address, "open sesame", certificate=public) as policy:
            CASE.assert_matches(policy)
        assert relay.sent and b"sesame" not in relay.sent
        for certificate in (None, strangers):
            with pytest.raises(PolicyError, match="handshake.*certificate"):
                Policy.connect(address, "open sesame", certificate=certificate)


def test_a_handshake_that_fails_before_the_request_is_sent():
    # A real server may hang up before the client has read this, which is another path in ZeroMQ.
    greeting = (b"\xff" + bytes(8) + b"\x7f\x03\x01CURVE").ljust(64, b"\0")
    with socket.create_server(("127.0.0.1", 0)) as server:
        open_link = link_maker(f"tcp://127.0.0.1:{server.getsockname()[1]}", None)
        with closing(open_link()) as link, server.accept()[0] as connection:
            connection.sendall(greeting)
            while connection.recv(64):
                pass
            link._socket.poll(200)  # ZeroMQ gives up now, and not by chance during the sending.
            with pytest.raises(LinkError, match="during the handshake"):
                link.exchange(b"ping", 30)


@pytest.mark.parametrize(
    "address", ["127.0.0.1:5555", "tcp://", "tcp://127.0.0.1:port", "http://me:s3cret@127.0.0.1", 7]
)
def test_a_bad_address(address):
    with pytest.raises(PolicyError, match="tcp://host:port") as refusal:
        Policy.connect(address)
    assert "s3cret" not in str(refusal.value)


def test_a_fleets_address_for_a_plain_server(address):
    with pytest.raises(PolicyError, match="starts with tcp"):
        Policy.connect(address.replace("tcp", "http"), timeout=0.2)


def test_a_server_that_has_gone(relay):
    relay.__exit__()
    with pytest.raises(PolicyError, match="cannot be reached.*Start policy_server"):
        Policy.connect(relay.address, timeout=0.3)
