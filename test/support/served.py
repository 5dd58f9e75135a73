"""Policy servers on loopback, and a relay that makes the link to one bad."""

import http.server
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import psutil
import zmq
from golden_cases import BACKBONE

from groot_trt_ros.apps.server.endpoints import Endpoints, token_digest
from groot_trt_ros.apps.server.serving import listening


@contextmanager
def answering(answer, secret_key=None):
    """A ZeroMQ server on a thread, which replies with `answer(message)`. Yields its address."""
    stop = threading.Event()

    def serve(server):
        server.rcvtimeo = 20
        while not stop.is_set():
            with suppress(zmq.Again):
                reply = answer(server.recv())
                server.send_multipart(reply if isinstance(reply, list) else [reply])

    with listening("127.0.0.1", 0, 1 << 27, secret_key) as server:
        address = server.getsockopt_string(zmq.LAST_ENDPOINT)
        (thread := threading.Thread(target=serve, args=[server])).start()
        try:
            yield address
        finally:
            stop.set()
            thread.join()


def serving(policy, token=None, secret_key=None):
    return answering(Endpoints(policy, token and token_digest(token)).answer, secret_key)


@contextmanager
def over_http(answer, statuses=()):
    statuses = list(statuses)

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            reply = answer(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(statuses.pop(0) if statuses else 200)
            self.send_header("Content-Length", len(reply))
            self.end_headers()
            self.wfile.write(reply)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def is_dead(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class ServerProcess:
    """The command, which comes back on the same port when it is started again."""

    def __init__(self, folder, *flags, **environment):
        self.address, self.process, self._port = None, None, 0
        self._log, self._flags = folder / "server.log", flags
        self._environment = os.environ | environment

    def start(self, checkpoint, until=None):
        command = [sys.executable, "-m", "groot_trt_ros", "policy_server", "--port", self._port]
        if checkpoint != "demo":
            command += ["--backbone-path", BACKBONE]
        command += ["--model-path", checkpoint, "--device", "cpu", *self._flags]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=log, stderr=log, env=self._environment
            )
        while "Listening on " not in self.log:
            if until and until():
                return self
            assert self.process.poll() is None, self.log
            time.sleep(0.1)
        self.address = self.log.partition("Listening on ")[2].split()[0]
        self._port = urlsplit(self.address).port
        return self

    @property
    def log(self):
        return self._log.read_text()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
            print(self.log)


class Relay:
    """Passes connections on to `target`, and keeps what the clients send.

    While `cut_after` is set, a connection ends after that many bytes of replies. While `is_silent`,
    replies are held back. Each request and each reply waits for `delay()` seconds.
    """

    def __init__(self, target, delay=lambda: 0):
        self.target, self.cut_after, self.is_silent, self.sent = target, None, False, bytearray()
        self._listener, self._delay = socket.create_server(("127.0.0.1", 0)), delay
        self.address = f"{urlsplit(target).scheme}://127.0.0.1:{self._listener.getsockname()[1]}"
        self._open = [self._listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def switch_to(self, target):
        self.target = target
        self._hang_up(self._open[1:])

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.is_silent = False
        self._hang_up(self._open)
        for connection in self._open:
            connection.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", urlsplit(self.target).port))
                self._open += [client, server]
                turn = [None]
                for ends in ((client, server, False, turn), (server, client, True, turn)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink, is_reply, turn):
        passed = 0
        with suppress(OSError):
            while data := source.recv(1 << 20):
                if turn[0] != is_reply:
                    turn[0], passed = is_reply, 0
                    time.sleep(self._delay())
                while is_reply and self.is_silent:
                    time.sleep(0.01)
                if not is_reply and len(self.sent) < 1 << 24:
                    self.sent += data
                if is_reply and (most := self.cut_after) and passed + len(data) > most:
                    sink.sendall(data[: most - passed])
                    break
                sink.sendall(data)
                passed += len(data)
        self._hang_up([source, sink])

    @staticmethod
    def _hang_up(connections):
        for connection in connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
