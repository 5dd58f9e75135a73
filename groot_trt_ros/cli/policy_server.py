"""Serve a policy, in any mode, to this package's node and to the clients of NVIDIA's server."""

import ipaddress
import logging
import ssl
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import tyro

from groot_trt_ros.apps.policy_flags import PolicyFlags, chosen_sizes
from groot_trt_ros.cli.running import as_command
from groot_trt_ros.errors import PolicyError, require_sockets
from groot_trt_ros.options import (
    MAX_BATCH,
    CallShape,
    Letterbox,
    check_count,
    from_anywhere,
    model_from_anywhere,
    user_path,
)
from groot_trt_ros.remote.tokens import TOKEN_VARIABLE, read_token
from groot_trt_ros.robot.parameters import Settings

_log = logging.getLogger(__name__)

_DEFAULT_BATCH = 12


@dataclass
class ServerFlags(PolicyFlags):
    host: str = "127.0.0.1"
    """The address to listen on. 0.0.0.0 lets other machines in."""
    port: int = 5555
    """0 takes any free one."""
    api_token_file: Path | None = None
    """Refuse requests without the token in this file. By default it is GROOT_API_TOKEN."""
    api_token: str | None = None
    """The token itself, which other users of this machine can then see."""
    allow_anyone: bool = False
    """Let other machines in without a token."""
    secret_key: Path | None = None
    """Encrypt: a CURVE .key_secret file, or for a fleet the PEM key of --certificate."""
    max_message_mb: int = 128
    """The largest request."""
    image_size: str | None = None
    """WxH, or key=WxH,key=WxH, to warm up before the first request."""
    max_instruction_tokens: int | None = None
    """The longest instruction to prepare for. By default the bundle's, or 48."""
    letterbox: Letterbox | None = None
    """Pad frames to a square. By default as the checkpoint says."""
    use_sim_policy_wrapper: bool = False
    """NVIDIA's flag. It is not needed: a flat observation always gets flat actions."""
    fleet: bool = False
    """Serve many robots over HTTP, in batches, on Ray Serve."""
    max_batch: int | None = None
    """For a fleet: the most observations in one batch. By default 12."""
    replicas: int | None = None
    """For a fleet: how many copies of the policy. By default one for each GPU."""
    ray_address: str | None = None
    """For a fleet: join this Ray cluster (or `auto`), instead of starting one."""
    metrics_port: int | None = None
    """For a fleet that starts its own Ray: where Prometheus finds it. By default any free port."""
    certificate: Path | None = None
    """For a fleet: a PEM certificate, to serve HTTPS."""

    @property
    def is_open(self) -> bool:
        """Whether other machines can reach it. A cluster's proxies may be open already."""
        try:
            is_loopback = ipaddress.ip_address(self.host.strip("[]")).is_loopback
        except ValueError:
            is_loopback = self.host == "localhost"
        return not is_loopback or bool(self.ray_address)


def _check(flags: ServerFlags) -> None:
    flags.refuse(("json",), "The server has no figures")
    check_count("--max-message-mb", flags.max_message_mb, 4096)
    for name, port in (("--port", flags.port), ("--metrics-port", flags.metrics_port or 0)):
        if not 0 <= port <= 65535:
            raise PolicyError(f"{name} must be from 0 to 65535, not {port}.")
    if flags.api_token == "":
        raise PolicyError("--api-token is empty, which would let everyone in. Give it a value.")
    if flags.api_token:
        flags.refuse(("api_token_file",), "--api-token is given")
    if flags.fleet:
        _check_fleet(flags)
    else:
        names = ("max_batch", "replicas", "ray_address", "metrics_port", "certificate")
        flags.refuse(names, "--fleet is not given")
    require_sockets()


def _check_fleet(flags: ServerFlags) -> None:
    if flags.max_batch is not None:
        check_count("--max-batch", flags.max_batch, MAX_BATCH)
    if flags.replicas is not None:
        check_count("--replicas", flags.replicas, 1024)
    if flags.ray_address:
        flags.refuse(("metrics_port",), "A cluster exports its own metrics")
    if flags.metrics_port and flags.metrics_port == flags.port:
        raise PolicyError(f"--port and --metrics-port are both {flags.port}. Change one of them.")
    if bool(flags.secret_key) != bool(flags.certificate):
        raise PolicyError("HTTPS needs both --certificate and --secret-key.")
    if flags.certificate and flags.secret_key:
        files = user_path(flags.certificate), user_path(flags.secret_key)
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*files, password="")
        except OSError as error:
            raise PolicyError(
                f"Cannot use {files[0]} with {files[1]}: {error}. Give a PEM certificate and its "
                "key, without a password."
            ) from error


def _token(flags: ServerFlags) -> bytes | None:
    from groot_trt_ros.apps.server.endpoints import token_digest

    if token := flags.api_token or read_token(flags.api_token_file):
        return token_digest(token)
    if flags.is_open and not flags.allow_anyone:
        fix = f"Give --api-token-file, or set {TOKEN_VARIABLE}"
        if flags.fleet:
            raise PolicyError(f"Other machines could use this fleet. {fix}, or --allow-anyone.")
        _log.warning(
            "Without a token, whoever reaches %s can use and stop it. %s.", flags.host, fix
        )
    return None


def _serve_one_at_a_time(flags: ServerFlags, settings: Settings, token: bytes | None) -> None:
    from groot_trt_ros.apps.server.endpoints import Endpoints
    from groot_trt_ros.apps.server.serving import listening, serve
    from groot_trt_ros.policy import open_policy

    most_bytes = flags.max_message_mb << 20
    with (
        listening(flags.host, flags.port, most_bytes, _absolute(flags.secret_key)) as socket,
        open_policy(settings.policy_options) as policy,
    ):
        info = policy.describe()
        if sizes := chosen_sizes(flags.image_size, settings, info.embodiment.cameras):
            policy.prepare(CallShape(info.shape.batch if info.shape else 1, sizes))
        serve(socket, Endpoints(policy, token), most_bytes)


def _serve_fleet(flags: ServerFlags, settings: Settings, token: bytes | None) -> None:
    from groot_trt_ros.apps.fleet.cluster import Fleet
    from groot_trt_ros.apps.fleet.own_ray import SHORT_TMP

    if ":" in settings.device:
        raise PolicyError("Ray gives each replica its GPU. Choose them by CUDA_VISIBLE_DEVICES.")
    fleet = Fleet(
        "127.0.0.1" if flags.host == "localhost" else flags.host.strip("[]"),
        flags.port,
        flags.ray_address,
        flags.replicas,
        flags.metrics_port or 0,
        _absolute(flags.secret_key),
        _absolute(flags.certificate),
    )
    if not (flags.image_size or settings.cameras or settings.policy_options.stages):
        _log.warning("Without --image-size, each replica prepares for its first request's frames.")
    paths = {  # Replicas have another working folder.
        name: (model_from_anywhere if name == "model_path" else from_anywhere)(path)
        for name in ("model_path", "backbone_path", "engine_dir")
        if (path := getattr(settings, name))
    }
    with TemporaryDirectory(dir=SHORT_TMP) as scratch:
        fleet.import_ray(Path(scratch))
        from groot_trt_ros.apps.fleet.replica import ReplicaOptions

        options = ReplicaOptions(
            settings.model_copy(update=paths).policy_options,
            partial(chosen_sizes, flags.image_size, settings),
            flags.max_batch or _DEFAULT_BATCH,
            token,
            flags.max_message_mb << 20,
        )
        fleet.serve(options, Path(scratch))


def _absolute(file: Path | None) -> Path | None:
    return user_path(file).resolve() if file else None


def main() -> None:
    flags = tyro.cli(ServerFlags, description=__doc__)
    with as_command():
        _check(flags)
        serve = _serve_fleet if flags.fleet else _serve_one_at_a_time
        serve(flags, flags.settings(), _token(flags))
