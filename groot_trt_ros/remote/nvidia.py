"""The client of a server that has only NVIDIA's endpoints, which tell little about its policy."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from groot_trt_ros.checkpoint.embodiment import Channel, Embodiment
from groot_trt_ros.checkpoint.files import validate
from groot_trt_ros.checkpoint.processor_config import ABSOLUTE, ActionConfig, Modalities
from groot_trt_ros.chunk_maker import UNKNOWN, PolicyInfo, Result
from groot_trt_ros.errors import PolicyError
from groot_trt_ros.options import (
    DEFAULT_IMAGE_SIZE,
    MAX_INSTRUCTION_TOKENS,
    CallShape,
    camera_sizes,
)
from groot_trt_ros.processing.observation import made_up_observation, pick
from groot_trt_ros.remote.client import PREPARING, RemotePolicy
from groot_trt_ros.remote.server import Server

_LIMITS = (
    "The server speaks only NVIDIA's protocol. Chunks are cross-faded, as it has no real-time "
    "chunking. Frames are sent whole, and neither wrong units nor a change of its weights can be "
    "noticed. This package's policy_server has none of these limits."
)
_LAST_CHUNK = ("previous_action", "previous_targets")


class NvidiaPolicy(RemotePolicy):
    def __init__(self, server: Server) -> None:
        super().__init__(server, _ask_modalities(server))
        self._info: PolicyInfo | None = None

    def get_action(
        self,
        observation: Mapping[str, Any],
        options: Mapping[str, Any] | None = None,
        noise: np.ndarray | None = None,
    ) -> Result:
        if noise is not None or any((options or {}).get(n) is not None for n in _LAST_CHUNK):
            raise self.server.failure(
                "speaks only NVIDIA's protocol, and would ignore noise and real-time chunking. "
                "Leave them out, or serve the checkpoint with policy_server"
            )
        return self._ask_actions(observation, options)

    def check(self, is_recovering: bool) -> None:
        if _ask_modalities(self.server) != self._modalities:
            raise self.server.failure("now has a policy with other keys. Configure the node again")

    def learn(self, tag: str, state_widths: Mapping[str, int]) -> None:
        """Find the actions' widths with one call, so that `describe` can answer."""
        modalities = self._modalities
        state = tuple(_channel(key, width) for key, width in state_widths.items())
        robot = Embodiment(tag or UNKNOWN, 0, modalities, state, ())
        shape = CallShape(1, camera_sizes(robot.cameras, DEFAULT_IMAGE_SIZE))
        try:
            actions, _ = self._ask_actions(made_up_observation(robot, shape), None, PREPARING)
        except PolicyError as error:
            hint = "Check that each key under state has as many values as in training."
            raise PolicyError(f"A first call has failed. {hint} {error}") from error
        configs = modalities.action.action_configs or [ABSOLUTE] * len(actions)
        channels = tuple(
            _channel(key, rows.shape[-1], config)
            for (key, rows), config in zip(actions.items(), configs, strict=True)
        )
        self._info = PolicyInfo(
            embodiment=replace(robot, actions=channels),
            noise_shape=(0, 0),
            runtime=UNKNOWN,
            device=UNKNOWN,
            precision=UNKNOWN,
            warnings=(_LIMITS,),
            instruction_tokens=MAX_INSTRUCTION_TOKENS,
            shape=None,
            checkpoint=UNKNOWN,
            takes_noise=False,
        )

    def describe(self) -> PolicyInfo:
        assert self._info
        return self._info

    def digests(self) -> dict[str, str]:
        return {"weights": UNKNOWN, "statistics": UNKNOWN}

    def prepare(self, shape: CallShape) -> None:
        self._ask_actions(made_up_observation(self.describe().embodiment, shape), None, PREPARING)
        self._info = replace(self.describe(), shape=shape)

    def count_tokens(self, instruction: str) -> int:
        return 0  # It takes any length.

    def model_view(self, frame: np.ndarray) -> np.ndarray:
        return frame

    def _ask_actions(self, given: Any, options: object, timeout: float | None = None) -> Result:
        groups = pick("The observation", given, ("video", "state", "language"))
        keys = self._modalities.state.modality_keys
        state = pick("observation['state']", groups["state"], keys)
        groups["state"] = {key: np.asarray(rows, np.float32) for key, rows in state.items()}
        reply = self.server.ask("get_action", {"observation": groups, "options": options}, timeout)
        robot = self._info.embodiment if self._info else None
        return self._read_result(reply, len(groups["state"][keys[0]]), robot)


def _ask_modalities(server: Server) -> Modalities:
    origin = f"the modalities from {server.address}"
    given = validate(dict[str, dict[str, Any]], server.ask("get_modality_config"), origin)
    server.uses_npy = any("__ModalityConfig__" not in config for config in given.values())
    return validate(Modalities, {name: c.get("as_json") for name, c in given.items()}, origin)


def _channel(key: str, width: int, config: ActionConfig = ABSOLUTE) -> Channel:
    """A key whose range in training is unknown, and therefore empty."""
    is_relative = config.rep == "RELATIVE"
    return Channel(
        key,
        width,
        "range",
        np.zeros((2, width)),
        relative_to=config.state_key or key if is_relative else None,
        pose_format=config.format if is_relative and config.type == "EEF" else None,
        is_delta=config.rep == "DELTA",
    )
