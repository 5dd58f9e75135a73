"""The server's ZeroMQ socket, which takes one request at a time."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import zmq
import zmq.auth

from groot_trt_ros.apps.server.endpoints import Endpoints, refusal, too_large
from groot_trt_ros.errors import PolicyError
from groot_trt_ros.heap import keep_freed_memory

_log = logging.getLogger(__name__)

_LINGER_MS = 1000  # for the reply to `kill`


@contextmanager
def listening(
    host: str, port: int, most_bytes: int, secret_key: Path | None
) -> Iterator[zmq.Socket]:
    with zmq.Context() as context, context.socket(zmq.REP) as socket:
        socket.linger, socket.ipv6 = _LINGER_MS, ":" in host
        # ZeroMQ drops such a sender unanswered, so those just above the limit are let in and told.
        socket.maxmsgsize, socket.rcvhwm = 2 * most_bytes, 1
        if secret_key:
            _encrypt(socket, secret_key)
        address = f"tcp://{'127.0.0.1' if host == 'localhost' else host}:{port}"
        try:
            socket.bind(address)
        except zmq.ZMQError as error:
            raise PolicyError(
                f"Cannot listen on {address}: {error.strerror}. Choose a free --port, and one of "
                "this machine's IP addresses as --host."
            ) from error
        yield socket


def _encrypt(socket: zmq.Socket, file: Path) -> None:
    try:
        public, secret = zmq.auth.load_certificate(file)
        if not secret:
            raise ValueError("it holds only a public key")
        socket.curve_publickey, socket.curve_secretkey, socket.curve_server = public, secret, True
    except (OSError, ValueError, zmq.ZMQError) as error:
        raise PolicyError(
            f"Cannot use {file}: {error}. Give the .key_secret file that docs/remote.md makes."
        ) from error


def serve(socket: zmq.Socket, endpoints: Endpoints, most_bytes: int) -> None:
    keep_freed_memory()
    _log.info("Listening on %s", socket.getsockopt_string(zmq.LAST_ENDPOINT))
    while not endpoints.is_killed:
        if (message := socket.recv(copy=False)).more:
            count = 1 + len(socket.recv_multipart(copy=False))
            reply = refusal(f"A request is one ZeroMQ frame, not {count}.")
        elif len(message) > most_bytes:
            reply = too_large(len(message), most_bytes)
        else:
            reply = endpoints.answer(message.buffer)
        socket.send(reply)
