"""A Ray for one machine, which is closed to all others and costs a request little time."""

import importlib
import logging
import os
import secrets
import site
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from groot_trt_ros.errors import PolicyError

_log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
SHORT_TMP = "/tmp"  # In a longer TMPDIR, the paths of Ray's sockets would exceed Linux's limit.

_reserved: list[socket.socket] = []


def own_ray_settings(scratch: Path, has_haproxy: bool) -> dict[str, str]:
    """The environment variables for it."""
    settings = {
        # Whoever reaches Ray's own ports can run any code, so they get loopback and a token.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_TMPDIR": os.environ.get("RAY_TMPDIR", SHORT_TMP),
        "RAY_worker_niceness": "0",  # By default, a replica would yield to every other program.
        # A replica never blocks its event loop, so Ray needs no thread to shield it.
        "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
        "RAY_SERVE_ENABLE_HA_PROXY": "1" if has_haproxy else "0",
        "RAY_SERVE_HAPROXY_TUNE_BUFSIZE": str(1 << 18),
        "RAY_SERVE_HAPROXY_SERVER_STATE_BASE": str(scratch),
    }
    # By default, all fleets of one machine would share these.
    files = ("CONFIG_FILE_LOC", "SERVER_STATE_FILE", "LOG_TARGET")
    for name in (*files, "SOCKET_PATH", "EXPORTER_SOCKET_PATH", "METRICS_SOCKET_PATH"):
        settings[f"RAY_SERVE_HAPROXY_{name}"] = str(scratch / name.lower())
    for name in ("FALLBACK_PROXY_HTTP_PORT", "HAPROXY_METRICS_PORT"):
        settings[f"RAY_SERVE_{name}"] = str(reserve_port(LOOPBACK, 0))
    return settings


@contextmanager
def own_ray(scratch: Path, metrics_port: int) -> Iterator[None]:
    """Run it, under a keeper. The loss of a daemon ends this process, for a supervisor to see."""
    _start(scratch, port := reserve_port(LOOPBACK, metrics_port))
    _log.info("Prometheus metrics are at http://%s:%d/metrics", LOOPBACK, port)
    is_ending = threading.Event()
    threading.Thread(target=_watch_daemons, args=[is_ending], daemon=True).start()
    try:
        yield
    finally:
        is_ending.set()


def _start(scratch: Path, metrics_port: int) -> None:
    import ray

    # Without this file in its home, Ray asks the clouds' metadata addresses where it runs, even
    # when it reports nothing.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    of_daemons = {"HOME": str(scratch), "PYTHONUSERBASE": site.getuserbase()}
    # Prometheus needs no token on loopback. Told the same, HAProxy would open every interface.
    of_daemons["RAY_AUTH_SKIP_METRICS"] = "1"
    of_workers = {"HOME": str(Path.home()), "RAY_AUTH_SKIP_METRICS": "0"}
    hook = f"{__name__}.{keep_to_loopback.__name__}"
    with patch.dict(os.environ, of_daemons):
        ray.init(
            "local",
            include_dashboard=False,
            object_store_memory=1 << 29,  # Its default is a third of the machine's.
            runtime_env={"env_vars": of_workers, "worker_process_setup_hook": hook},
            logging_level=logging.WARNING,
            _metrics_export_port=metrics_port,
        )


def _watch_daemons(is_ending: threading.Event) -> None:
    import psutil

    daemons = [p for p in psutil.Process().children() if p.name() in ("gcs_server", "raylet")]
    while not is_ending.wait(1):
        if psutil.wait_procs(daemons, timeout=0)[0]:
            cause = "One of Ray's daemons has died, perhaps for lack of memory"
            print(f"Error: {cause}. Start again.", file=sys.stderr, flush=True)
            os._exit(1)  # The main thread may be waiting for that daemon.


def keep_to_loopback() -> None:
    """Run in each worker. Ray Serve has no settings for the addresses of these three ports."""
    replica: Any = importlib.import_module("ray.serve._private.replica")
    proxy: Any = importlib.import_module("ray.serve._private.haproxy")
    open_grpc, open_http = replica.add_port_to_grpc_server, replica.start_asgi_http_server
    replica.add_port_to_grpc_server = lambda server, _: open_grpc(server, f"{LOOPBACK}:0")
    replica.start_asgi_http_server = lambda app, options, **more: open_http(
        app, options.model_copy(update={"host": LOOPBACK}), **more
    )
    proxy.start_metrics_wsgi_server = partial(proxy.start_metrics_wsgi_server, addr=LOOPBACK)
    # Ray would advise every interface, for the sake of a cluster's other machines.
    logging.getLogger("ray.serve").addFilter(lambda record: "Set host to" not in str(record.msg))


def reserve_port(host: str, port: int) -> int:
    """Check that a port is free, or with 0 find one, and keep it for one of Ray's servers.

    Linux lets a server listen beside a socket that is only bound, but gives its port to no one who
    asks for any. Otherwise one of Ray's many other sockets could get it first.
    """
    _reserved.append(holder := socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        holder.bind((host, port))
    except OSError as error:
        raise PolicyError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose a free port, and one "
            "of this machine's IP addresses as --host."
        ) from error
    return int(holder.getsockname()[1])
