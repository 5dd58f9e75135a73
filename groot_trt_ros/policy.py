"""The policy: an observation in, a chunk of actions out."""

import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from groot_trt_ros.checkpoint.processor_config import ModalityConfig
from groot_trt_ros.checkpoint.spec import Spec
from groot_trt_ros.errors import PolicyError
from groot_trt_ros.loading import load_pipeline
from groot_trt_ros.processing.actions import decode_actions
from groot_trt_ros.processing.observation import read_numbers, read_state, read_view
from groot_trt_ros.processing.rtc import Start, starting_point
from groot_trt_ros.processing.state import encode_state
from groot_trt_ros.runtime.call import View
from groot_trt_ros.runtime.pipeline import Pipeline

ImageSize = str | tuple[int, int]


class Policy:
    """A GR00T N1.7 checkpoint, ready to run for one embodiment. Make one with `Policy.load`."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._spec = pipeline.parts.spec
        self._closed = False
        self._lock = threading.Lock()  # Calls share their buffers.

    @classmethod
    def load(
        cls,
        model_path: str | Path | None = None,
        embodiment_tag: object = None,
        mode: str = "pytorch",
        engine_dir: str | Path | None = None,
        backbone_path: str | Path | None = None,
        device: str | torch.device | None = None,
        precision: str | None = None,
        letterbox: bool | None = None,
        image_size: ImageSize | Mapping[str, ImageSize] | None = None,
        max_instruction_tokens: int | None = None,
        allow_missing_engines: bool = False,
    ) -> "Policy":
        """Load a checkpoint or a bundle. `docs/python.md` describes each argument."""
        return cls(
            load_pipeline(
                model_path=model_path,
                embodiment_tag=embodiment_tag,
                mode=mode,
                engine_dir=engine_dir,
                backbone_path=backbone_path,
                device=device,
                precision=precision,
                letterbox=letterbox,
                image_size=image_size,
                max_instruction_tokens=max_instruction_tokens,
                allow_missing_engines=allow_missing_engines,
            )
        )

    def get_action(
        self,
        observation: Mapping[str, Any],
        options: Mapping[str, Any] | None = None,
        noise: np.ndarray | None = None,
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Absolute actions by key, float32 [B, steps, width], and `{"action_pred": chunk}`."""
        spec, pipeline = self._spec, self._pipeline
        video, instructions = read_view(spec.embodiment, observation)
        view = View(video, tuple(map(pipeline.parts.prompt.tokenize, instructions)))
        read_rest = partial(_read_rest, spec, len(instructions), observation, options, noise)
        with self._lock:
            if self._closed:
                raise PolicyError("This policy is closed. Load it again with Policy.load.")
            # A bad call must be refused before it replaces the runner.
            checked = None if pipeline.is_ready_for(view.shape) else read_rest()
            with pipeline.started(view) as finish:
                state, start = checked or read_rest()  # A GPU works meanwhile.
                chunk = finish(encode_state(spec, state), start.values, start.gate)

        actions = decode_actions(spec.embodiment, chunk, state)
        for key, rows in start.frozen.items():
            actions[key][:, : rows.shape[1]] = rows
        return actions, {"action_pred": chunk}

    def get_modality_config(self) -> dict[str, ModalityConfig]:
        """The `modality_keys` and `delta_indices` of video, state, action and language."""
        return dict(self._spec.embodiment.modalities.model_copy(deep=True))

    def reset(self, options: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Start an episode. No call depends on an earlier one, so there is nothing to forget."""
        return {}

    def close(self) -> None:
        """Free the weights and engines."""
        with self._lock:
            self._closed = True
            self._pipeline.close()

    def __enter__(self) -> "Policy":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _read_rest(
    spec: Spec, batch: int, observation: Mapping[str, Any], options: object, noise: object
) -> tuple[dict[str, np.ndarray], Start]:
    """What the second half of a call needs."""
    state = read_state(spec.embodiment, observation, batch)
    shape = (batch, spec.head.action_horizon, spec.head.max_action_dim)
    values = torch.randn(shape).numpy() if noise is None else read_numbers("noise", noise, shape)
    return state, starting_point(spec, values, state, options)
