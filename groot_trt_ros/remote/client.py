"""A policy that runs on a server: what this package's and NVIDIA's have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from groot_trt_ros.checkpoint.embodiment import Embodiment
from groot_trt_ros.checkpoint.processor_config import Modalities, ModalityConfig
from groot_trt_ros.chunk_maker import Result
from groot_trt_ros.errors import PolicyError
from groot_trt_ros.processing.observation import pick, read_numbers
from groot_trt_ros.remote.server import Server

PREPARING = 180.0  # seconds that a server may take to compile its kernels

_Self = TypeVar("_Self", bound="RemotePolicy")


class RemotePolicy(ABC):
    """It has the methods of `Policy`."""

    def __init__(self, server: Server, modalities: Modalities) -> None:
        self.server, self._modalities = server, modalities

    @abstractmethod
    def get_action(
        self,
        observation: Mapping[str, Any],
        options: Mapping[str, Any] | None = None,
        noise: np.ndarray | None = None,
    ) -> Result:
        """Return absolute actions by key, float32 [B, steps, width], and `info`."""

    @abstractmethod
    def check(self, is_recovering: bool) -> None:
        """Raise unless the server answers, and still serves this policy."""

    def get_modality_config(self) -> dict[str, ModalityConfig]:
        return dict(self._modalities.model_copy(deep=True))

    def reset(self, options: Mapping[str, Any] | None = None) -> dict[str, Any]:
        return dict(self.server.ask("reset", {"options": options}))

    def close(self) -> None:
        """Hang up. The server goes on."""
        self.server.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _read_result(self, reply: Any, batch: int, robot: Embodiment | None) -> Result:
        """Check a reply, and put its actions in the checkpoint's order."""
        action = self._modalities.action
        widths = {part.key: part.width for part in robot.actions} if robot else {}
        try:
            given, info = reply
            actions = {
                key: read_numbers(key, rows, (batch, len(action.delta_indices), widths.get(key)))
                for key, rows in pick("The reply", given, action.modality_keys).items()
            }
            # Arrays that point into the message would be read-only.
            return actions, {k: v.copy() if hasattr(v, "copy") else v for k, v in info.items()}
        except (PolicyError, TypeError, ValueError, AttributeError) as error:
            cause = str(error).rstrip(".")
            raise self.server.failure(f"sent actions that cannot be used: {cause}") from error
