"""The client of this package's own server and fleet."""

import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from groot_trt_ros.checkpoint.files import validate
from groot_trt_ros.chunk_maker import PolicyInfo, Result
from groot_trt_ros.heap import keep_freed_memory
from groot_trt_ros.options import CallShape
from groot_trt_ros.processing.observation import pick, read_state, read_view
from groot_trt_ros.remote.client import PREPARING, RemotePolicy
from groot_trt_ros.remote.description import PROTOCOL, Description
from groot_trt_ros.remote.frames import as_jpeg, shrink_frames
from groot_trt_ros.remote.server import Server
from groot_trt_ros.remote.wire import Attached


class OwnPolicy(RemotePolicy):
    """Each request names the policy that was there at first, so that no other can answer it."""

    def __init__(self, server: Server, described: Any, jpeg_quality: int | None) -> None:
        if not isinstance(described, dict) or described.get("protocol") != PROTOCOL:
            raise server.failure("speaks another protocol. Install one release on both machines")
        description = validate(Description, described, f"the description from {server.address}")
        super().__init__(server, description.info.embodiment.modalities)
        self._identity, self._digests = described.get("identity"), description.digests
        self._info, self._jpeg_quality = replace(description.info, shape=None), jpeg_quality
        assert self._info.images
        self._images = self._info.images
        self._state_keys = [part.key for part in self._info.embodiment.state]
        keep_freed_memory()

    def get_action(
        self,
        observation: Mapping[str, Any],
        options: Mapping[str, Any] | None = None,
        noise: np.ndarray | None = None,
    ) -> Result:
        robot = self._info.embodiment
        video, instructions = read_view(robot, observation)
        state = pick("observation['state']", observation["state"], self._state_keys)
        # The server checks arrays of floats, while the GPU works on the frames.
        if not all(type(rows) is np.ndarray and rows.dtype.kind == "f" for rows in state.values()):
            state = read_state(robot, observation, len(instructions))
        content = {
            "video": {key: self._packed(frames) for key, frames in video.items()},
            "state": state,
            "language": {robot.language_key: [[text] for text in instructions]},
        }
        started = time.perf_counter()
        reply = self._ask("infer", observation=content, options=options, noise=noise)
        elapsed = 1000 * (time.perf_counter() - started)
        actions, info = self._read_result(reply, len(instructions), robot)
        return actions, info | {"network_ms": elapsed - info["inference_ms"]}

    def check(self, is_recovering: bool) -> None:
        if is_recovering and self._info.shape:  # A server that has restarted is cold.
            self._ask("prepare", **self._as_sent(self._info.shape))
        else:
            self._ask("identify")

    def describe(self) -> PolicyInfo:
        return self._info

    def digests(self) -> dict[str, str]:
        return self._digests

    def prepare(self, shape: CallShape) -> None:
        self._ask("prepare", PREPARING, **self._as_sent(shape))
        self._info = replace(self._info, shape=shape)

    def count_tokens(self, instruction: str) -> int:
        return int(self._ask("count_tokens", instruction=instruction))

    def model_view(self, frame: np.ndarray) -> np.ndarray:
        return self._images(frame)

    def _ask(self, endpoint: str, timeout: float | None = None, **data: object) -> Any:
        return self.server.ask(endpoint, {"identity": self._identity, **data}, timeout)

    def _packed(self, frames: np.ndarray) -> object:
        frames = shrink_frames(frames, self._images)
        return as_jpeg(frames, self._jpeg_quality) if self._jpeg_quality else Attached(frames)

    def _as_sent(self, shape: CallShape) -> dict[str, Any]:
        cameras = {key: self._images.shrunk_size(size) for key, size in shape.cameras.items()}
        return asdict(replace(shape, cameras=cameras))
