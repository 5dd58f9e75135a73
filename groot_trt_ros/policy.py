"""The policy: an observation in, a chunk of actions out."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from groot_trt_ros.checkpoint.embodiment import warn_of_constants
from groot_trt_ros.checkpoint.processor_config import ModalityConfig
from groot_trt_ros.chunk_maker import PolicyInfo, Result
from groot_trt_ros.engines.digests import statistics_digest, value_digest
from groot_trt_ros.errors import PolicyError, require, require_sockets
from groot_trt_ros.options import TORCH_REMEDY, CallShape, PolicyOptions
from groot_trt_ros.remote.tokens import read_token

if TYPE_CHECKING:  # A robot that only connects has no torch.
    import torch

    from groot_trt_ros.remote.client import RemotePolicy
    from groot_trt_ros.runtime.pipeline import Pipeline

_DEFAULT_TIMEOUT = 15.0  # seconds, as NVIDIA's client has

ImageSize = str | tuple[int, int]


class Policy:
    """A GR00T N1.7 checkpoint, ready to run for one embodiment. Make one with `Policy.load`."""

    def __init__(self, pipeline: "Pipeline") -> None:
        self._pipeline = pipeline
        self._spec = pipeline.parts.spec
        self._closed = False
        self._lock = threading.Lock()  # Calls share their buffers.
        warn_of_constants(self._spec.embodiment)

    @classmethod
    def load(
        cls,
        model_path: str | Path | None = None,
        embodiment_tag: object = None,
        mode: str = "pytorch",
        engine_dir: str | Path | None = None,
        backbone_path: str | Path | None = None,
        device: "str | torch.device | None" = None,
        precision: str | None = None,
        letterbox: bool | None = None,
        image_size: ImageSize | Mapping[str, ImageSize] | None = None,
        max_instruction_tokens: int | None = None,
        allow_missing_engines: bool = False,
        denoising_steps: int | None = None,
    ) -> "Policy":
        """Load a checkpoint or a bundle. `docs/python.md` describes each argument."""
        options = PolicyOptions(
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
            denoising_steps=denoising_steps,
        )
        return cls(_load_pipeline(options))

    @staticmethod
    def connect(
        address: str,
        api_token: str | None = None,
        timeout: float | None = None,
        *,
        certificate: str | Path | None = None,
        jpeg_quality: int | None = None,
    ) -> "RemotePolicy":
        """Use a server's policy, with the same methods. `docs/python.md` has the arguments."""
        require_sockets()
        from groot_trt_ros.remote.connecting import connect

        timeout = _DEFAULT_TIMEOUT if timeout is None else timeout
        return connect(address, api_token or read_token(), timeout, certificate, jpeg_quality)

    def get_action(
        self,
        observation: Mapping[str, Any],
        options: Mapping[str, Any] | None = None,
        noise: np.ndarray | None = None,
    ) -> Result:
        """Return absolute actions by key, float32 [B, steps, width], and `info`."""
        with self._in_use() as pipeline:
            return pipeline.predict(observation, options, noise)

    def get_modality_config(self) -> dict[str, ModalityConfig]:
        """The `modality_keys` and `delta_indices` of video, state, action and language."""
        return dict(self._spec.embodiment.modalities.model_copy(deep=True))

    def reset(self, options: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Start an episode. No result depends on an earlier call, so there is nothing to reset."""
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

    # The rest of `ChunkMaker`, for this package's own commands.

    def describe(self) -> PolicyInfo:
        pipeline, head = self._pipeline, self._spec.head
        return PolicyInfo(
            embodiment=self._spec.embodiment,
            noise_shape=(head.action_horizon, head.max_action_dim),
            runtime=pipeline.runtime,
            device=str(pipeline.parts.device),
            precision=pipeline.parts.precision,
            warnings=tuple(pipeline.warnings),
            instruction_tokens=pipeline.instruction_tokens,
            shape=pipeline.shape,
            checkpoint=pipeline.checkpoint,
            denoising_steps=head.num_inference_timesteps,
            images=pipeline.parts.images,
            configs=self._configs_digest,
        )

    @cached_property
    def _configs_digest(self) -> str:
        """Kept, as a server describes its policy for each request."""
        spec, tokenizer = self._spec, self._pipeline.parts.prompt.tokenizer_digest
        head = spec.head.model_dump(exclude={"model_name"})  # That may be a path on this machine.
        return value_digest(
            head, spec.backbone, spec.pixels, spec.processor.formalize_language, tokenizer
        )

    def digests(self) -> dict[str, str]:
        statistics = statistics_digest(self._spec.embodiment)
        return {"weights": self._pipeline.weights_digest(), "statistics": statistics}

    def prepare(self, shape: CallShape) -> None:
        with self._in_use() as pipeline:
            pipeline.warm_up(shape)

    def count_tokens(self, instruction: str) -> int:
        return len(self._pipeline.parts.prompt.tokenize(instruction))

    def model_view(self, frame: np.ndarray) -> np.ndarray:
        return self._pipeline.parts.images(frame)

    @contextmanager
    def _in_use(self) -> Iterator["Pipeline"]:
        with self._lock:
            if self._closed:
                raise PolicyError("This policy is closed. Load it again with Policy.load.")
            yield self._pipeline


def open_policy(options: PolicyOptions) -> Policy:
    """Load the policy that flags or parameters have chosen."""
    return Policy(_load_pipeline(options))


def _load_pipeline(options: PolicyOptions) -> "Pipeline":
    require("torch", TORCH_REMEDY)
    from groot_trt_ros.loading import load_pipeline

    return load_pipeline(options)
