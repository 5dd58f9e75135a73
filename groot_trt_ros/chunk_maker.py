"""The one interface to whatever makes chunks. The node, replay, server and benchmark use it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from groot_trt_ros.checkpoint.embodiment import Embodiment
from groot_trt_ros.options import CallShape
from groot_trt_ros.processing.images import ImageTransform

UNKNOWN = "unknown"  # what NVIDIA's server does not tell

Result = tuple[dict[str, np.ndarray], dict[str, Any]]  # actions by key, and `info`


@dataclass(frozen=True)
class PolicyInfo:
    """What a policy takes and gives, and how it runs."""

    embodiment: Embodiment
    noise_shape: tuple[int, int]  # of one sample
    runtime: str  # pytorch, or that of the engines
    device: str
    precision: str
    warnings: tuple[str, ...]
    instruction_tokens: int  # the longest instruction that needs no new preparation
    shape: CallShape | None  # what it is prepared for
    checkpoint: str = ""  # its folder, or that which a bundle was built from
    denoising_steps: int = 0
    images: ImageTransform | None = None
    takes_noise: bool = True  # and the options of real-time chunking
    configs: str = ""  # a digest of the checkpoint's and the backbone's configs, and the tokenizer

    @property
    def has_engines(self) -> bool:
        return self.runtime not in ("pytorch", UNKNOWN)

    def is_ready_for(self, shape: CallShape) -> bool:
        return self.shape is not None and self.shape.holds(shape)


class ChunkMaker(Protocol):
    """Makes a chunk of actions from an observation. What it refuses is a `PolicyError`."""

    def describe(self) -> PolicyInfo: ...

    def digests(self) -> dict[str, str]:
        """Hash the `weights` and `statistics`, as a bundle's manifest does. It may take long."""

    def prepare(self, shape: CallShape) -> None:
        """Do the slow first-time work for calls of this shape."""

    def count_tokens(self, instruction: str) -> int: ...

    def model_view(self, frame: np.ndarray) -> np.ndarray:
        """Crop and resize a frame as the model sees it."""

    def get_action(
        self,
        observation: Mapping[str, Any],
        options: Mapping[str, Any] | None = None,
        noise: np.ndarray | None = None,
    ) -> Result: ...

    def reset(self) -> dict[str, Any]: ...

    def close(self) -> None: ...
