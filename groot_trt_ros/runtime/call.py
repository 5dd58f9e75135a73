"""One call's inputs on the host, and the shapes that a runner is prepared for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from groot_trt_ros.options import Size
from groot_trt_ros.processing.observation import frame_sizes
from groot_trt_ros.processing.prompt import Tokens


@dataclass(frozen=True)
class CallShape:
    batch: int
    cameras: Mapping[str, Size]  # of the raw frames, in the checkpoint's order
    instruction_tokens: int  # at most

    def holds(self, other: "CallShape") -> bool:
        same_images = (self.batch, self.cameras) == (other.batch, other.cameras)
        return same_images and self.instruction_tokens >= other.instruction_tokens

    def __str__(self) -> str:
        cameras = ", ".join(f"{key} {size}" for key, size in self.cameras.items())
        return f"batch {self.batch}, {cameras} and up to {self.instruction_tokens} tokens"


@dataclass(frozen=True)
class View:
    """What the first half of a call needs."""

    video: Mapping[str, np.ndarray]  # uint8 [B, T, h, w, 3], raw
    instructions: tuple[Tokens, ...]

    @property
    def shape(self) -> CallShape:
        cameras = frame_sizes(self.video)
        return CallShape(len(self.instructions), cameras, max(map(len, self.instructions)))


@dataclass(frozen=True)
class Call(View):
    state: np.ndarray  # these three are as in `Network.act`
    start: np.ndarray
    gate: np.ndarray


# The second half of a call: its state, start and gate to the normalised, padded chunk.
Finish = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
