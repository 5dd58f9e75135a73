"""`policy_server --fleet --ray-address`, on a Ray cluster that outlives the command."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest
from golden_cases import Case
from served import ServerProcess

from groot_trt_ros import Policy
from groot_trt_ros.apps.fleet.own_ray import LOOPBACK, reserve_port

pytestmark = pytest.mark.slow

CASE, TOKEN = Case("so100"), "open-sesame"


@pytest.fixture(scope="module")
def environment():
    pytest.importorskip("ray.serve")
    with TemporaryDirectory() as home:  # pytest's paths are too long for Ray's sockets.
        # Without this file, Ray asks the clouds' metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": os.urandom(32).hex(),
            "GROOT_API_TOKEN": TOKEN,
        }


@pytest.fixture(scope="module")
def cluster(environment):
    port, log = reserve_port(LOOPBACK, 0), Path(environment["HOME"], "head.log")
    command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block"]
    command += ["--include-dashboard=false", "--disable-usage-stats", f"--port={port}"]
    command += [f"--object-store-memory={1 << 28}"]
    with log.open("wb") as file:
        head = psutil.Popen(command, stdout=file, stderr=file, env=os.environ | environment)
    while "Ray runtime started" not in log.read_text():
        assert head.poll() is None, log.read_text()
        time.sleep(0.1)
    yield f"{LOOPBACK}:{port}"
    for process in [head, *head.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    head.wait()


@pytest.fixture
def joining(environment, tmp_path_factory):
    def command(address, *more):
        flags = ["--fleet", "--max-batch", 1, "--ray-address", address, *more]
        return ServerProcess(tmp_path_factory.mktemp("fleet"), *flags, **environment)

    return command


def assert_serves(fleet):
    with Policy.connect(fleet.address, TOKEN, 60) as policy:
        CASE.assert_matches(policy)


def test_a_fleet_is_not_replaced_and_leaves_room_for_the_next(cluster, joining):
    with joining(cluster).start(CASE.checkpoint) as first:
        with pytest.raises(AssertionError, match="has a fleet already"), joining(cluster) as second:
            second.start("demo")
        assert_serves(first)
        first.process.terminate()  # A second follows, in the middle of the clean-up.
        time.sleep(0.01)
    with joining(cluster).start(CASE.checkpoint) as on_another_port:
        assert_serves(on_another_port)


def test_it_refuses_options_that_the_cluster_would_ignore(cluster, joining, environment):
    def on_the_cluster(code):
        code = f"import ray.serve; ray.init({cluster!r}); {code}"
        subprocess.run([sys.executable, "-c", code], env=os.environ | environment, check=True)

    port = reserve_port(LOOPBACK, 0)
    on_the_cluster(f"ray.serve.start(http_options={{'port': {port}}})")
    with pytest.raises(AssertionError, match=f"running with .*{port}"), joining(cluster) as fleet:
        fleet.start(CASE.checkpoint)
    on_the_cluster("assert ray.serve.status().proxies; ray.serve.shutdown()")


def test_a_port_that_is_taken(cluster, joining):
    with (
        socket.create_server((LOOPBACK, 0)) as taken,
        pytest.raises(AssertionError, match="Error: Ray Serve cannot start: .*Failed to bind"),
        joining(cluster, "--port", taken.getsockname()[1]) as fleet,
    ):
        fleet.start(CASE.checkpoint)


def test_a_wrong_address_ends_the_command(joining):
    nowhere = f"{LOOPBACK}:{reserve_port(LOOPBACK, 0)}"
    with pytest.raises(AssertionError, match="Cannot join Ray"), joining(nowhere) as fleet:
        fleet.start(CASE.checkpoint)
    assert fleet.log.count("Failed to get cluster ID") == 1
