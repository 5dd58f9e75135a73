"""One connection to a server, over ZeroMQ or HTTP: bytes out, and bytes back before a deadline."""

import http.client
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol
from urllib.parse import SplitResult, urlsplit

import zmq
import zmq.auth
from zmq.utils.monitor import recv_monitor_message

from groot_trt_ros.errors import PolicyError
from groot_trt_ros.options import user_path

_DEFAULT_PORT = 5555
_MOST_BYTES = 64 << 20  # of a reply
_CLOSED = "closed the connection before its reply was whole"
# To watch for a hang-up, Ray Serve would start a task for each request, and count the request as
# queued until that runs. It would then refuse requests just for arriving together.
_HEADERS = {"x-request-disconnect-disabled": "?1"}


class LinkError(Exception):
    """Its text completes the sentence "The server ..."."""


class AbsentError(LinkError):
    def __init__(self, cause: str = "nothing accepts a connection there") -> None:
        super().__init__(f"cannot be reached: {cause}. Start policy_server, or check the address")


class ReplicaError(LinkError):
    """One of a fleet's replicas has failed, and another may answer."""


class Link(Protocol):
    """After any error it must be closed, so that a late reply is never read."""

    def exchange(self, request: bytes, seconds: float) -> bytes:
        """Raises `TimeoutError` or `LinkError`."""

    def is_open(self) -> bool:
        """False if the server has hung up since the last exchange."""

    def close(self) -> None: ...


def link_maker(address: str, certificate: str | Path | None) -> Callable[[], Link]:
    """Check an address and a certificate, and return what opens a link to there."""
    url = _parse(address)
    if certificate and url.scheme == "http":
        raise PolicyError("A certificate is given, but http:// is not encrypted. Use https://.")
    file = user_path(certificate) if certificate else None
    try:
        if url.scheme == "tcp":
            return partial(_ZeroMq, url, zmq.auth.load_certificate(file)[0] if file else None)
        tls = ssl.create_default_context(cafile=file) if url.scheme == "https" else None
        return partial(_Http, url, tls)
    except (OSError, ValueError) as error:
        raise PolicyError(
            f"Cannot use the certificate {file}: {error}. Give the server's .key file for tcp://, "
            "and a PEM file for https://."
        ) from error


def _parse(address: str) -> SplitResult:
    with suppress(ValueError):
        url = urlsplit(str(address).strip())
        has_extras = "@" in url.netloc or url.query or (url.scheme == "tcp" and url.path.strip("/"))
        is_known = url.scheme in ("tcp", "http", "https")
        if is_known and url.hostname and url.port != 0 and not has_extras:
            return url
    raise PolicyError(  # It is not quoted, as it may hold a token.
        "A server's address is tcp://host:port, or http://host:port or https://host:port for a "
        "fleet, with no user name or token in it."
    )


class _ZeroMq:
    _HANDSHAKE = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    _LOSSES = zmq.EVENT_CONNECT_RETRIED | zmq.EVENT_DISCONNECTED | _HANDSHAKE

    def __init__(self, url: SplitResult, server_key: bytes | None) -> None:
        host = str(url.hostname)
        self._socket: zmq.SyncSocket = zmq.Context[zmq.SyncSocket].instance().socket(zmq.REQ)
        # ZeroMQ would reconnect in silence, and a request that was lost would only time out.
        self._events = self._socket.get_monitor_socket(self._LOSSES | zmq.EVENT_HANDSHAKE_SUCCEEDED)
        self._poller, self._is_greeted, self._is_lost = zmq.Poller(), False, False
        for watched in (self._socket, self._events):
            self._poller.register(watched, zmq.POLLIN)
        self._socket.linger, self._socket.maxmsgsize = 0, _MOST_BYTES
        self._socket.ipv6 = ":" in host
        try:
            if server_key:
                self._socket.curve_publickey, self._socket.curve_secretkey = zmq.curve_keypair()
                self._socket.curve_serverkey = server_key
            self._socket.connect(
                f"tcp://{f'[{host}]' if ':' in host else host}:{url.port or _DEFAULT_PORT}"
            )
        except zmq.ZMQError as error:
            self.close()
            raise LinkError(f"has an address or a key that ZeroMQ refuses: {error}") from error

    def exchange(self, request: bytes, seconds: float) -> bytes:
        deadline = time.monotonic() + seconds
        # After a failed handshake, it would wait for ever. The event that says so is read below.
        with suppress(zmq.Again):
            self._socket.send(request, zmq.DONTWAIT, copy=False)
        while ready := dict(self._poller.poll(_milliseconds_until(deadline))):
            if self._socket in ready:
                if (reply := self._socket.recv(copy=False)).more:
                    raise LinkError("replied in several frames, as no policy server does")
                return reply.bytes
            event = recv_monitor_message(self._events)["event"]
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self._is_greeted = True
            elif event == zmq.EVENT_CONNECT_RETRIED:
                raise AbsentError
            elif self._is_greeted:
                raise LinkError(_CLOSED)
            else:
                raise LinkError(
                    "hung up during the handshake. If it encrypts, give its certificate, and else "
                    "none. A fleet's address starts with http"
                )
        raise TimeoutError

    def is_open(self) -> bool:
        while self._poller.poll(0):  # Between exchanges, only events can arrive.
            self._is_greeted = not recv_monitor_message(self._events)["event"] & self._LOSSES
            self._is_lost |= not self._is_greeted
        return not self._is_lost

    def close(self) -> None:
        self._socket.disable_monitor()
        self._events.close(0)
        self._socket.close()


class _Http:
    def __init__(self, url: SplitResult, tls: ssl.SSLContext | None) -> None:
        self._path, host = url.path or "/", str(url.hostname)
        self._connection = (
            http.client.HTTPSConnection(host, url.port, context=tls)
            if tls
            else http.client.HTTPConnection(host, url.port)
        )

    def exchange(self, request: bytes, seconds: float) -> bytes:
        deadline, connection = time.monotonic() + seconds, self._connection
        try:
            if not connection.sock:
                self._connect(seconds)
            # A socket's own time-out starts anew with each byte of a slow reply.
            connection.sock.settimeout(None)
            alarm = threading.Timer(deadline - time.monotonic(), _interrupt, [connection.sock])
            alarm.start()
            try:
                return self._post(request)
            finally:
                alarm.cancel()
        except (OSError, http.client.HTTPException) as error:
            if time.monotonic() >= deadline:
                raise TimeoutError from error
            raise LinkError(f"{_CLOSED} ({type(error).__name__})") from error

    def _connect(self, seconds: float) -> None:
        self._connection.timeout = seconds
        # On a thread, as the look-up of a name knows no time-out.
        thread = ThreadPoolExecutor(1)
        connecting = thread.submit(self._connection.connect)
        thread.shutdown(wait=False)
        if not wait([connecting], seconds).done:
            connecting.add_done_callback(lambda _: self.close())
            raise TimeoutError
        try:
            connecting.result()
        except TimeoutError:
            raise
        except ssl.SSLError as error:
            raise LinkError(f"fails the TLS handshake ({error}). Check its certificate") from error
        except (OSError, UnicodeError) as error:
            raise AbsentError(getattr(error, "strerror", None) or str(error)) from error

    def _post(self, request: bytes) -> bytes:
        try:
            self._connection.request("POST", self._path, request, _HEADERS)
            response = self._connection.getresponse()
        except ConnectionError as error:  # The proxy hangs up when its replica does.
            raise ReplicaError(_CLOSED) from error
        reply = response.read(_MOST_BYTES)
        if response.length:
            raise http.client.IncompleteRead(b"")
        if response.status == http.HTTPStatus.OK:
            return reply
        if response.status == http.HTTPStatus.SERVICE_UNAVAILABLE:
            raise LinkError("is overloaded, or is replacing a replica. If it lasts, add a GPU")
        if response.status == http.HTTPStatus.NOT_FOUND:
            raise AbsentError("no policy is served there yet (HTTP 404)")
        kind = ReplicaError if response.status >= 500 else LinkError
        raise kind(f"answered with HTTP {response.status}. See its log")

    def is_open(self) -> bool:
        if not self._connection.sock:
            return False
        poller = select.poll()
        poller.register(self._connection.sock, select.POLLIN)
        return not poller.poll(0)

    def close(self) -> None:
        self._connection.close()


def _milliseconds_until(deadline: float) -> int:
    return max(round(1000 * (deadline - time.monotonic())), 0)


def _interrupt(connection: socket.socket) -> None:
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)  # below TLS, which is in use
