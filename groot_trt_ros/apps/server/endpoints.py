"""What each request to a server is answered with, on either transport."""

import hashlib
import hmac
import inspect
import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from groot_trt_ros.chunk_maker import ChunkMaker, Result
from groot_trt_ros.errors import PolicyError, listing
from groot_trt_ros.options import (
    MAX_BATCH,
    MAX_INSTRUCTION_TOKENS,
    CallShape,
    camera_sizes,
    check_count,
)
from groot_trt_ros.processing.observation import pick
from groot_trt_ros.remote.description import Description
from groot_trt_ros.remote.frames import MOST_PIXELS, read_frames
from groot_trt_ros.remote.wire import Exchange

_log = logging.getLogger(__name__)

_OLD_NAME_OF_TASK = "annotation.human.coarse_action"  # NVIDIA's simulators still send it.
_LAST_CHUNK = {"previous_action", "previous_targets"}
_OF_RTC = ("rtc_", "prev", "action_horizon")  # Loosely, so that the policy sees a misspelling.


class Endpoints:
    """NVIDIA's endpoints, and those for `Policy.connect`. It knows only the token's digest.

    A fleet overrides the three methods after `answering`, so that no request holds up the others.
    """

    def __init__(self, policy: ChunkMaker, token: bytes | None, may_kill: bool = True) -> None:
        self.is_killed = False
        self._policy, self._token, self._description = policy, token, Description.of(policy)
        self._modalities = dict(policy.describe().embodiment.modalities)
        self._handlers: dict[str, Callable[[Any], object]] = {
            "ping": lambda data: {"status": "ok", "message": "The server is running."},
            "get_action": self._get_action,
            "get_modality_config": self._get_modality_config,
            "reset": lambda data: policy.reset(),
            **({"kill": self._kill} if may_kill else {}),
            "describe": self._describe,
            "identify": self._identify,
            "count_tokens": self._count_tokens,
            "prepare": self._prepare,
            "infer": self._infer,
        }

    def answer(self, message: bytes | memoryview) -> bytes:
        try:
            self.answering(message).send(None)  # Nothing here waits, so it needs no event loop.
        except StopIteration as end:
            return bytes(end.value)
        raise AssertionError("These endpoints wait. Await `answering`.")

    async def answering(self, message: bytes | memoryview) -> bytes:
        exchange = Exchange()
        try:
            content = self._handle(exchange.read(message))
            return exchange.write(await content if inspect.iscoroutine(content) else content)
        except PolicyError as error:
            return refusal(str(error))
        except Exception as error:  # The client must get an answer, or it waits for nothing.
            _log.exception("A request failed unexpectedly.")
            return refusal(f"{type(error).__name__}: {error}")

    async def _act(self, observation: Any, options: Any, noise: Any = None) -> Result:
        return self._policy.get_action(observation, options, noise)

    async def _make_ready(self, shape: CallShape) -> None:
        if not self._policy.describe().is_ready_for(shape):
            self._policy.prepare(shape)

    def _most_pixels(self) -> int:
        """The limit for one camera's JPEG frames."""
        return MOST_PIXELS

    def _handle(self, request: object) -> object:
        if not isinstance(request, dict):
            raise PolicyError("A request must be a map with endpoint and data.")
        given = request.get("api_token")
        if self._token and not (
            isinstance(given, str) and hmac.compare_digest(token_digest(given), self._token)
        ):
            raise PolicyError("Unauthorized: give the client the server's api_token.")
        name = request.get("endpoint", "get_action")
        if not isinstance(name, str) or name not in self._handlers:
            raise PolicyError(f"Unknown endpoint {name!r:.60}. Use {listing(self._handlers)}.")
        return self._handlers[name](request.get("data"))

    async def _get_action(self, data: Any) -> object:
        observation = pick("The request's data", data, ["observation"])["observation"]
        options = data.get("options")
        # NVIDIA's policy ignores options, so its clients may send any.
        if isinstance(options, dict) and any(name.startswith("rtc_") for name in options):
            options = {name: options[name] for name in options if name.startswith(_OF_RTC)}
        elif isinstance(options, dict):
            options = {name: options[name] for name in options.keys() & _LAST_CHUNK}
        if not isinstance(observation, dict) or "video" in observation:
            return await self._act(observation, options)
        actions, info = await self._act(self._nested(observation), options)
        return {f"action.{key}": rows for key, rows in actions.items()}, info

    def _nested(self, flat: Mapping[str, Any]) -> dict[str, Any]:
        """Convert a simulator's flat observation to the nested form."""
        observation: dict[str, Any] = {}
        for group in ("video", "state"):
            keys = self._modalities[group].modality_keys
            found = pick("A flat observation", flat, [f"{group}.{key}" for key in keys])
            observation[group] = dict(zip(keys, found.values(), strict=True))
        key = self._modalities["language"].modality_keys[0]
        name = _OLD_NAME_OF_TASK if key == "task" and _OLD_NAME_OF_TASK in flat else key
        texts = np.array(pick("A flat observation", flat, [name])[name], object).reshape(-1, 1)
        return observation | {"language": {key: texts}}

    def _get_modality_config(self, data: object) -> object:
        # Each of NVIDIA's releases looks for one of the two markers.
        markers = {"__ModalityConfig__": True, "__ModalityConfig_class__": True}
        return {name: markers | {"as_json": m.model_dump()} for name, m in self._modalities.items()}

    def _kill(self, data: object) -> None:
        self.is_killed = True

    def _describe(self, data: object) -> object:
        return self._description.model_dump() | {"identity": self._description.identity}

    def _identify(self, data: object) -> None:
        if pick("The request's data", data, ["identity"])["identity"] != self._description.identity:
            raise PolicyError(
                "It now has other weights or settings than when this client connected "
                f"({self._description.info.checkpoint}). Start it as before, or, to accept the "
                "change, connect again or clean the node up and configure it."
            )

    def _fields(self, data: object, *names: str) -> list[Any]:
        self._identify(data)
        return list(pick("The request's data", data, names).values())

    def _count_tokens(self, data: object) -> int:
        [instruction] = self._fields(data, "instruction")
        return self._policy.count_tokens(str(instruction))

    async def _prepare(self, data: object) -> None:
        batch, sizes, tokens = self._fields(data, "batch", "cameras", "instruction_tokens")
        shape = CallShape(
            check_count("The batch size", batch, MAX_BATCH),
            camera_sizes(self._modalities["video"].modality_keys, sizes),
            check_count("max_instruction_tokens", tokens or 1, MAX_INSTRUCTION_TOKENS),
        )
        await self._make_ready(shape)

    async def _infer(self, data: object) -> object:
        started = time.perf_counter()
        observation, options, noise = self._fields(data, "observation", "options", "noise")
        video = pick("The observation", observation, ["video"])["video"]
        cameras = pick("observation['video']", video, self._modalities["video"].modality_keys)
        most = MAX_BATCH * len(self._modalities["video"].delta_indices), self._most_pixels()
        observation["video"] = {key: read_frames(frames, *most) for key, frames in cameras.items()}
        actions, info = await self._act(observation, options, noise)
        return actions, info | {"inference_ms": 1000 * (time.perf_counter() - started)}


def token_digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def too_large(size: int, most_bytes: int) -> bytes:
    return refusal(
        f"The request has {size / 2**20:.1f} MB, and the limit is {most_bytes >> 20}. Send a "
        "smaller batch, or raise --max-message-mb."
    )


def refusal(reason: str) -> bytes:
    _log.warning("Refused a request: %.300r", reason)
    return Exchange().write({"error": reason[:2000].encode(errors="replace").decode()})
