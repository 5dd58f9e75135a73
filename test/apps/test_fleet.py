"""`policy_server --fleet` on a real Ray of its own, with two replicas on the CPU."""

import ipaddress
import re
import signal
import socket
import ssl
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from golden_cases import Case
from served import ServerProcess, is_dead

from groot_trt_ros import Policy, PolicyError
from groot_trt_ros.apps.fleet.own_ray import LOOPBACK, reserve_port
from groot_trt_ros.cli import policy_server
from groot_trt_ros.remote.frames import as_jpeg

CASE, TOKEN = Case("so100"), "open-sesame"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    pytest.importorskip("ray.serve")
    flags = ["--fleet", "--replicas", 2, "--max-batch", 2, "--image-size", "640x480"]
    folder = tmp_path_factory.mktemp("fleet")
    environment = {"GROOT_API_TOKEN": TOKEN, "TMPDIR": str(folder)}  # too long for a socket
    with ServerProcess(folder, *flags, **environment).start(CASE.checkpoint) as server:
        server.connect = lambda: Policy.connect(server.address, TOKEN, 60)
        yield server
        family = processes(server)
    assert not psutil.wait_procs(family, timeout=20)[1] or all(map(is_dead, family))


def processes(fleet):
    return psutil.Process(fleet.process.pid).children(recursive=True)


@pytest.fixture(scope="module")
def robots():
    """Requests that differ in all that a robot can choose, and what each gives alone."""
    found = []
    with CASE.load() as policy:
        for seed in range(4):
            language = {CASE.about["language_key"]: [["pick up the cube " * (seed + 1)]]}
            state = {key: rows + seed for key, rows in CASE.observation["state"].items()}
            noise = np.random.default_rng(seed).standard_normal(CASE.noise.shape)
            options = {"previous_action": CASE.noise, "rtc_frozen_steps": seed}
            options |= {"rtc_overlap_steps": 3 * seed}
            request = CASE.observation | {"language": language, "state": state}, options, noise
            found.append((request, policy.get_action(*request)[1]["action_pred"]))
    return found


def ask_as(robot, policy):
    request, alone = robot
    np.testing.assert_allclose(policy.get_action(*request)[1]["action_pred"], alone, atol=1e-4)


def test_the_golden(fleet):
    with fleet.connect() as policy:
        CASE.assert_matches(policy)


def test_it_is_closed(fleet):
    with pytest.raises(PolicyError, match="refuses the token"):
        Policy.connect(fleet.address, "open-barley")
    with fleet.connect() as policy, pytest.raises(PolicyError, match="Unknown endpoint"):
        policy.server.ask("kill")
    for process in filter(lambda process: not is_dead(process), processes(fleet)):
        if process.cmdline() != fleet.process.args:  # Its forks show its first environment.
            assert TOKEN not in str([process.cmdline(), process.environ()])
        for connection in process.net_connections():
            host = ipaddress.ip_address(connection.laddr.ip.removeprefix("::ffff:"))
            assert host.is_loopback, (process.cmdline(), connection)
    assert "0.0.0.0" not in fleet.log
    [gcs] = (process for process in processes(fleet) if process.name() == "gcs_server")
    logs = Path(re.search(r"--log_dir=(\S+)", " ".join(gcs.cmdline()))[1])
    assert not any(TOKEN.encode() in file.read_bytes() for file in logs.rglob("*.log"))
    assert "Usage reporting is disabled" in (logs / "dashboard.log").read_text()


def test_a_bad_request_fails_alone(fleet, robots):
    with fleet.connect() as policy, ThreadPoolExecutor(6) as pool:
        wild = np.full_like(CASE.noise, 3e38)
        bad = [pool.submit(policy.get_action, CASE.observation, None, n) for n in (wild, wild[0])]
        list(pool.map(ask_as, robots, [policy] * 4))
        assert "NaN or infinity" in str(bad[0].exception())
        assert "noise must be" in str(bad[1].exception())


def test_jpeg_is_decoded_only_as_far_as_a_batch_could_hold_it(fleet):
    with Policy.connect(fleet.address, TOKEN, 60, jpeg_quality=100) as policy:
        assert CASE.run(policy)[0]
        huge = as_jpeg(np.zeros((1, 1, 1500, 2000, 3), np.uint8), 50)
        observation = {"video": dict.fromkeys(CASE.observation["video"], huge)}
        with pytest.raises(PolicyError, match="over 1048576 pixels"):
            policy._ask("infer", observation=observation, options=None, noise=None)


def test_an_overload_is_refused_and_the_rest_is_served(fleet, robots):
    with fleet.connect() as policy, ThreadPoolExecutor(40) as pool:
        asked = [pool.submit(ask_as, robots[n % 4], policy) for n in range(40)]
        errors = [str(error) for call in asked if (error := call.exception())]
    assert 0 < len(errors) <= 40 - 8 and all("overloaded" in error for error in errors)


def assert_a_burst_is_served(server, policy, count):
    """The processes that admit requests are stopped meanwhile, so that they find all at once."""
    gates = [p for p in processes(server) if re.search("ServeReplica|ProxyActor", str(p.cmdline()))]
    with ThreadPoolExecutor(count) as pool:
        for _ in range(2):  # The first opens the connections, which are accepted one by one.
            for process in gates:
                process.suspend()
            asked = [pool.submit(CASE.assert_matches, policy) for _ in range(count)]
            time.sleep(0.5)
            for process in gates:
                process.resume()
            assert not [error for call in asked if (error := call.exception())]


def test_requests_that_arrive_together_are_served_while_there_is_room(fleet):
    with fleet.connect() as policy:
        assert_a_burst_is_served(fleet, policy, 14)


def assert_unfinished_requests_give_way(server, policy, count, wrap=lambda link: link):
    url = urlsplit(server.address)
    for hangs_up in (True, False):  # The second is a robot whose Wi-Fi has gone.
        with ExitStack() as links:
            for _ in range(count):
                link = links.enter_context(wrap(socket.create_connection((url.hostname, url.port))))
                link.sendall(b"POST / HTTP/1.1\r\nHost: fleet\r\nContent-Length: 9\r\n\r\nhalf")
            time.sleep(0.5)
            if hangs_up:
                links.close()
            CASE.assert_matches(policy)


def test_unfinished_requests_do_not_keep_their_room(fleet):
    with fleet.connect() as policy:
        assert_unfinished_requests_give_way(fleet, policy, 10)


def test_prometheus_sees_the_batches(fleet):
    address, deadline = re.search(r"http://\S+/metrics", fleet.log)[0], time.monotonic() + 60
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with fleet.connect() as policy:
        CASE.run(policy)
    while b"ray_serve_actual_batch_size" not in direct.open(address).read():
        assert time.monotonic() < deadline
        time.sleep(0.5)


def test_service_goes_on_when_a_replica_is_killed_under_load(fleet, robots):
    replicas = [p for p in processes(fleet) if "ServeReplica" in " ".join(p.cmdline())]
    assert len(replicas) == 2

    def drive(index):
        with fleet.connect() as policy:
            for call in range(8):
                if (index, call) == (0, 2):
                    replicas[0].send_signal(signal.SIGKILL)
                ask_as(robots[index], policy)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(drive, range(4)))
    assert is_dead(replicas[0])


@pytest.mark.slow
def test_https(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=fleet"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    flags = ["--fleet", "--secret-key", key, "--certificate", certificate]
    with ServerProcess(tmp_path, *flags).start(CASE.checkpoint) as server:
        with Policy.connect(server.address, timeout=60, certificate=certificate) as policy:
            assert_a_burst_is_served(server, policy, 24)
            tls = ssl.create_default_context(cafile=certificate)
            wrap = partial(tls.wrap_socket, server_hostname="127.0.0.1")
            assert_unfinished_requests_give_way(server, policy, 24, wrap)
        with pytest.raises(PolicyError, match="TLS handshake"):
            Policy.connect(server.address)


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["terminal", "raylet", "gcs_server"])
def test_a_fleet_that_loses_its_ray_ends_and_leaves_nothing(tmp_path, victim):
    with ServerProcess(tmp_path, "--fleet", "--max-batch", 1).start(CASE.checkpoint) as server:
        family = processes(server)
        if victim == "terminal":
            for process in [server.process, *psutil.Process(server.process.pid).children()]:
                process.send_signal(signal.SIGHUP)
        else:
            next(process for process in family if process.name() == victim).kill()
        assert server.process.wait(50) == (130 if victim == "terminal" else 1)
        assert victim == "terminal" or "daemons has died" in server.log
    socket.create_server(("127.0.0.1", urlsplit(server.address).port)).close()
    assert not psutil.wait_procs(family, timeout=30)[1] or all(map(is_dead, family))


@pytest.mark.slow
def test_a_fleet_that_loses_its_ray_while_it_loads_ends(tmp_path):
    def named(name):
        return [p for p in processes(server) if not is_dead(p) and name in p.name()]

    server = ServerProcess(tmp_path, "--fleet", "--max-batch", 1)
    with server.start(CASE.checkpoint, until=lambda: named("ServeRep")):
        named("raylet")[0].kill()
        assert server.process.wait(50) == 1
        assert "daemons has died" in server.log and "Listening" not in server.log


@pytest.mark.slow
def test_a_replica_that_cannot_load_ends_the_command_with_its_reason(tmp_path):
    with pytest.raises(AssertionError, match="Error: A replica cannot start: .* no config.json"):
        ServerProcess(tmp_path, "--fleet").start(tmp_path)


def test_a_reserved_port_is_kept_for_a_server():
    port = reserve_port(LOOPBACK, 0)
    with socket.socket() as other, pytest.raises(OSError, match="in use"):
        other.bind((LOOPBACK, port))
    with socket.create_server((LOOPBACK, port)), pytest.raises(PolicyError, match="a free port"):
        reserve_port(LOOPBACK, port)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--fleet", "--host", "0.0.0.0"], "--api-token-file.*--allow-anyone"),
        (["--fleet", "--ray-address", "auto"], "--allow-anyone"),
        (["--fleet", "--secret-key", "key.pem"], "needs both"),
        (["--fleet", "--secret-key", "none", "--certificate", "none"], "Give a PEM certificate"),
        (["--fleet", "--max-batch", "0"], "--max-batch must be"),
        (["--fleet", "--port", "7000", "--metrics-port", "7000"], "are both 7000"),
        (["--fleet", "--device", "cuda:1"], "CUDA_VISIBLE_DEVICES"),
        (["--replicas", "2"], "--fleet is not given"),
        (["--secret-key", "none", "--port", "0"], "key_secret"),
    ],
)
def test_flags_that_are_refused(run_command, monkeypatch, flags, message):
    monkeypatch.delenv("GROOT_API_TOKEN", raising=False)
    with pytest.raises(SystemExit, match=message):
        run_command(policy_server, *flags)
