"""A server as its client sees it: requests with deadlines, from any thread."""

import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from groot_trt_ros.errors import PolicyError
from groot_trt_ros.remote.links import AbsentError, Link, LinkError, ReplicaError, link_maker
from groot_trt_ros.remote.tokens import TOKEN_VARIABLE, TokenError
from groot_trt_ros.remote.wire import Exchange

_RETRY_EVERY = 0.2  # seconds, for a server that is still starting
_MORE_REPLICAS = 2  # that a request may try, as it changes nothing on the server


class RefusalError(PolicyError):
    """The server has answered, with an error."""


class Server:
    def __init__(
        self, address: str, token: str | None, timeout: float, certificate: str | Path | None
    ) -> None:
        self._open_link = link_maker(address, certificate)
        self.address, self.timeout, self.token = address.strip(), timeout, token
        self.uses_npy = False  # as NVIDIA's release of April 2026 does
        self.sent_bytes = 0  # by the last request
        self._idle: list[Link] = []
        self._lock, self._is_closed = threading.Lock(), False
        self._waiting, self._heard_at = 0, time.monotonic()

    def silence(self) -> float:
        """The seconds since the last reply, or 0 while a request is waiting for one."""
        return 0 if self._waiting else time.monotonic() - self._heard_at

    def wait_until_it_answers(self) -> None:
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                self.ask("ping")
                return
            except PolicyError as error:
                if isinstance(error.__cause__, TimeoutError) and self.address.startswith("http"):
                    hint = "Without --fleet, a server's address starts with tcp."
                    raise PolicyError(f"{error} {hint}") from error
                if not isinstance(error.__cause__, AbsentError) or time.monotonic() > deadline:
                    raise
            time.sleep(_RETRY_EVERY)

    def ask(self, endpoint: str, data: object = None, timeout: float | None = None) -> Any:
        timeout, exchange = timeout or self.timeout, Exchange(self.uses_npy)
        deadline = time.monotonic() + timeout
        request = {"endpoint": endpoint, "data": data, "api_token": self.token}
        try:
            message = exchange.write(request)
        except (TypeError, ValueError, OverflowError, RuntimeError) as error:
            raise PolicyError(f"Only arrays, numbers and text can be sent: {error}") from error
        self.sent_bytes = len(message)
        try:
            answer = self._try_replicas(message, deadline)
        except TimeoutError as error:
            raise self.failure(
                f"has not answered within {timeout:.2f} s. It is frozen, loading or too busy, or "
                "the network is too slow or down"
            ) from error
        except LinkError as error:
            raise self.failure(str(error)) from error
        return self._read(exchange, answer)

    def failure(self, text: str, kind: type[PolicyError] = PolicyError) -> PolicyError:
        return kind(f"The server {self.address} {text}.")

    def close(self) -> None:
        self._is_closed = True
        self._close_idle_links()

    def _try_replicas(self, message: bytes, deadline: float) -> bytes:
        for _ in range(_MORE_REPLICAS):
            with suppress(ReplicaError):
                return self._exchange(message, deadline)
        return self._exchange(message, deadline)

    def _exchange(self, message: bytes, deadline: float) -> bytes:
        if (seconds := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        link = self._take_link()
        try:
            answer = link.exchange(message, seconds)
            if time.monotonic() > deadline:
                raise TimeoutError
        except BaseException:
            link.close()
            self._close_idle_links()  # What has broken one has probably broken all.
            raise
        else:
            self._heard_at = time.monotonic()
            self._idle.append(link)
        finally:
            with self._lock:
                self._waiting -= 1
        if self._is_closed:
            self._close_idle_links()
        return answer

    def _take_link(self) -> Link:
        if self._is_closed:
            raise PolicyError("This policy is closed. Connect again with Policy.connect.")
        with self._lock:
            while self._idle and not self._idle[-1].is_open():
                self._idle.pop().close()
            link = self._idle.pop() if self._idle else self._open_link()
            self._waiting += 1
            return link

    def _close_idle_links(self) -> None:
        with self._lock, suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _read(self, exchange: Exchange, answer: bytes) -> Any:
        try:
            reply = exchange.read(answer)
        except PolicyError as error:
            raise self.failure("sent a reply that is cut short or damaged") from error
        if not isinstance(reply, dict) or "error" not in reply:
            return reply
        if (reason := str(reply["error"])).startswith("Unauthorized"):
            problem = "refuses the token" if self.token else "needs a token"
            fix = f"Put the server's in {TOKEN_VARIABLE}, or in the node's server_token_file"
            raise self.failure(f"{problem} (Unauthorized). {fix}", TokenError)
        raise RefusalError(f"The server {self.address} refused the request: {reason:.2000}")
