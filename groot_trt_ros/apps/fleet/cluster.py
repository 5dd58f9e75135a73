"""Serves the replicas, on a Ray of its own or on a cluster, until it is stopped."""

import logging
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from groot_trt_ros.apps.fleet.own_ray import own_ray, own_ray_settings, reserve_port
from groot_trt_ros.errors import PolicyError, require
from groot_trt_ros.remote.tokens import TOKEN_VARIABLE
from groot_trt_ros.signals import interrupt_on_stop

if TYPE_CHECKING:
    from groot_trt_ros.apps.fleet.replica import ReplicaOptions

_log = logging.getLogger(__name__)

_APPLICATION = "groot_trt_ros"
_REMEDY = "A fleet needs the extra `fleet`: run `pip install 'ray[serve]' psutil`."


@dataclass(frozen=True)
class Fleet:
    host: str
    port: int
    ray_address: str | None
    replicas: int | None
    metrics_port: int
    secret_key: Path | None
    certificate: Path | None

    @property
    def _has_haproxy(self) -> bool:
        """Ray's proxy in Python takes milliseconds for each request, but only that one has TLS."""
        return not self.ray_address and not self.certificate

    def import_ray(self, scratch: Path) -> None:
        """Call it first: Ray reads its settings when it is imported, and cannot be forked."""
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        os.environ.pop(TOKEN_VARIABLE, None)  # Ray's processes would inherit it.
        if self.ray_address:
            # Ray's 20 attempts at a wrong address would take a quarter of an hour.
            os.environ.setdefault("RAY_gcs_server_port_wait_time_s", "1")
        else:
            require("psutil", _REMEDY)
            from groot_trt_ros.apps.fleet.keeper import go_on_under_a_keeper

            os.environ.update(own_ray_settings(scratch, self._has_haproxy))
            go_on_under_a_keeper()
        require("ray.serve", _REMEDY)

    def serve(self, options: "ReplicaOptions", scratch: Path) -> None:
        port = self.port if self.ray_address and self.port else reserve_port(self.host, self.port)
        with self._joined_ray() if self.ray_address else own_ray(scratch, self.metrics_port):
            # Ray's own handler would end this process and leave the replicas of a cluster running.
            interrupt_on_stop()
            self._deploy(options, port)
            host = f"[{self.host}]" if ":" in self.host else self.host
            _log.info("Listening on http%s://%s:%d", "s" * bool(self.certificate), host, port)
            while True:
                time.sleep(60)

    @contextmanager
    def _joined_ray(self) -> Iterator[None]:
        import ray
        from ray import serve

        try:
            ray.init(self.ray_address, logging_level=logging.WARNING)
        except (ConnectionError, ValueError) as error:
            raise PolicyError(f"Cannot join Ray at {self.ray_address}: {error}") from error
        if _APPLICATION in serve.status().applications:  # Ray would replace it in silence.
            raise PolicyError(
                "This cluster has a fleet already. Stop its policy_server, or if that was killed, "
                "remove the fleet as docs/remote.md says."
            )
        was_serving = bool(_running_http())
        try:
            yield
        finally:
            if was_serving or serve.status().applications.keys() - {_APPLICATION}:
                serve.delete(_APPLICATION)
            else:  # Its proxies would keep their port and encryption for the next fleet.
                serve.shutdown()
            ray.shutdown()

    def _deploy(self, options: "ReplicaOptions", port: int) -> None:
        import ray
        from ray import serve

        from groot_trt_ros.apps.fleet.replica import Replica

        gpus = 0 if options.policy.device == "cpu" else int(ray.cluster_resources().get("GPU", 0))
        replicas = self.replicas or gpus or 1
        logs = {"log_level": "WARNING", "enable_access_log": False}
        key, certificate = (file and str(file) for file in (self.secret_key, self.certificate))
        http = {"host": self.host, "port": port, "ssl_keyfile": key, "ssl_certfile": certificate}
        try:
            serve.start(http_options=http, logging_config=logs)
        except RuntimeError as error:
            last_line = str(error).strip().rpartition("\n")[2]
            fix = "Check --host, --port and Ray's logs."
            raise PolicyError(f"Ray Serve cannot start: {last_line} {fix}") from error
        # A cluster that serves already ignores these options, even those that encrypt.
        running = _running_http()
        if (found := {name: running[name] for name in http}) != http:
            raise PolicyError(
                f"This cluster's Ray Serve is running with {found}. Give the same --host, --port, "
                "--secret-key and --certificate, or call ray.serve.shutdown() there."
            )
        # Unlike HAProxy, Ray's proxy in Python counts requests that arrive together as queued.
        most_queued = 4 if self._has_haproxy else options.most_requests
        deployment = serve.deployment(
            Replica,
            num_replicas=replicas,
            ray_actor_options={"num_cpus": 0, "num_gpus": gpus and 1 / math.ceil(replicas / gpus)},
            max_ongoing_requests=options.most_requests,
            max_queued_requests=most_queued,  # Any more get HTTP 503 at once.
            max_constructor_retry_count=1,
            health_check_period_s=1,
            logging_config=logs,
        )
        try:
            serve.run(deployment.bind(options), name=_APPLICATION)
        except RuntimeError as error:
            [failed] = serve.status().applications[_APPLICATION].deployments.values()
            cause = failed.message.rpartition(f"{PolicyError.__name__}: ")[2] or error
            raise PolicyError(f"A replica cannot start: {cause}") from error


def _running_http() -> dict[str, object]:
    """The HTTP options that Ray Serve runs with, if it runs."""
    from ray.serve.context import _get_global_client

    client: Any = _get_global_client(raise_if_no_controller_running=False)
    return dict(client.http_config) if client else {}
