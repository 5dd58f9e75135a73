"""The first part of a call: raw frames on the host to the vision model's tokens on the device."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from groot_trt_ros.options import CallShape
from groot_trt_ros.runtime.cuda_graph import Replayable, UploadBuffer
from groot_trt_ros.runtime.fast_path import wants_kernels, why_no_triton
from groot_trt_ros.runtime.parts import Parts
from groot_trt_ros.runtime.resizer import Resizer, resample_on_host
from groot_trt_ros.runtime.staging import copy_frames

Video = Mapping[str, np.ndarray]  # uint8 [B, T, h, w, 3], raw, by camera
Samples = Mapping[str, Any]  # the same, or with a list in place of the first axis

_MOST_REMEMBERED = 16


class Vision:
    """Uploads, resizes and sees `times` frames of each camera."""

    def __init__(
        self, parts: Parts, shape: CallShape, see: Callable[[Tensor], Tensor], times: int
    ) -> None:
        device = parts.device
        # Float32 is the reference, so it keeps the training's own resize routines.
        self._on_host = None if wants_kernels(device, parts.precision) else parts.images
        fused = not self._on_host and not why_no_triton(device)
        arrays, resizers = {}, {}
        for key, size in shape.cameras.items():
            steps = parts.images.steps(size)
            if self._on_host:
                steps, size = [], steps[-1].size
            resizers[key] = Resizer(steps, size, device, fused)
            arrays[key] = (shape.batch, times, *size[::-1], 3), torch.uint8
        buffer = UploadBuffer(arrays, device)

        def resize_and_see() -> Tensor:
            buffer.upload()
            cameras = [resize(buffer.device[key]) for key, resize in resizers.items()]
            return see(torch.stack(cameras, dim=2).flatten(0, 2))  # by sample, time, then camera

        self._staged, self._see = buffer.host, Replayable(resize_and_see)

    def capture(self) -> Tensor:
        """Record the device's work, and return the tensor that every later call fills."""
        return self._see.capture()

    def __call__(self, video: Samples) -> Tensor:
        """The last call must have ended. Samples that `video` lacks keep their old frames."""
        copies = [pair for k in video for pair in zip(self._staged[k], video[k], strict=False)]
        if self._on_host:
            for staged, frames in copies:
                staged[:] = [self._on_host(frame, resample_on_host) for frame in frames]
        else:
            copy_frames(copies)
        return self._see()


class RememberingVision:
    """For one sample with camera history: frames that an earlier call saw are not seen again.

    Each time passes the vision model on its own, so remembered tokens equal new ones exactly.
    """

    def __init__(self, parts: Parts, shape: CallShape, see: Callable[[Tensor], Tensor]) -> None:
        offsets = parts.spec.embodiment.modalities.video.delta_indices
        # One for each moment, as the GPU may still be reading the last one's staged frames.
        self._visions = [Vision(parts, shape, see, times=1) for _ in offsets]
        self._newest = int(np.argmax(offsets))
        self._room = min(max(offsets) - min(offsets), _MOST_REMEMBERED)
        self._seen: dict[bytes, tuple[Video, Tensor]] = {}  # by a sample of pixels, oldest first
        self._tokens: Tensor | None = None

    def capture(self) -> Tensor:
        self._tokens = torch.cat([vision.capture() for vision in self._visions], dim=1)
        return self._tokens

    def __call__(self, video: Samples) -> Tensor:
        times = range(len(self._visions))
        moments = [{key: video[key][0][None, t : t + 1] for key in video} for t in times]
        tokens = list(map(self._tokens_of, moments, self._visions))
        newest = {key: frames.copy() for key, frames in moments[self._newest].items()}
        self._seen[_sample(newest)] = newest, tokens[self._newest]
        if len(self._seen) > self._room:
            del self._seen[next(iter(self._seen))]
        return torch.cat(tokens, dim=1, out=self._tokens)

    def _tokens_of(self, moment: Video, vision: Vision) -> Tensor:
        if found := self._seen.get(_sample(moment)):
            frames, tokens = found
            if all(np.array_equal(frames[key], moment[key]) for key in moment):
                return tokens
        return vision(moment).clone()


def _sample(video: Video) -> bytes:
    return b"".join(video[key][:, :, ::16, ::16].tobytes() for key in sorted(video))
