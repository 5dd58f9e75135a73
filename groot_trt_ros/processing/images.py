"""Camera frames to the pixels that the vision model sees, exactly as in training."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import cv2
import numpy as np

from groot_trt_ros.checkpoint.processor_config import ProcessorConfig
from groot_trt_ros.checkpoint.spec import Spec
from groot_trt_ros.errors import PolicyError, listing
from groot_trt_ros.options import Size
from groot_trt_ros.processing.resampling import Filter, resample

MAX_ASPECT = 16


class Window(NamedTuple):
    """A rectangle of the image. Whatever lies outside the image is black."""

    left: int
    top: int
    size: Size


class Resize(NamedTuple):
    method: Literal["area", "bilinear", "bicubic"]
    size: Size


Step = Window | Resize
Resampler = Callable[[np.ndarray, Size, Filter], np.ndarray]


@dataclass(frozen=True)
class ImageTransform:
    """Resizes and crops a frame as GR00T does, and then to the backbone's whole tokens."""

    options: ProcessorConfig
    letterbox: bool
    token_side: int
    min_pixels: int
    max_pixels: int

    @classmethod
    def of(cls, spec: Spec, letterbox: bool | None = None) -> "ImageTransform":
        pads = spec.processor.letter_box_transform if letterbox is None else letterbox
        side = spec.backbone.vision_config.token_side
        return cls(spec.processor, pads, side, spec.pixels.min_pixels, spec.pixels.max_pixels)

    def steps(self, size: Size) -> list[Step]:
        if max(size) > MAX_ASPECT * min(size):
            raise PolicyError(
                f"A {size} image is more than {MAX_ASPECT} times as long as it is wide. "
                "Check the order of its axes: [batch, time, height, width, 3]."
            )
        steps: list[Step] = []
        if self.letterbox:
            side = max(size)
            left, top = (side - size.width) // 2, (side - size.height) // 2
            size = Size(side, side)
            steps.append(Window(-left, -top, size))
        options = self.options
        if options.use_albumentations:
            steps += self._keep_aspect(size)
        else:
            steps += self._squeeze_as_lerobot() if options.saved_by_lerobot else self._squeeze()
        return [*steps, Resize("bicubic", self._whole_tokens(steps[-1].size))]

    def model_size(self, cameras: Mapping[str, Size]) -> Size:
        """The one size at which the model sees all these cameras."""
        results = {key: self.steps(size)[-1].size for key, size in cameras.items()}
        if len(set(results.values())) > 1:
            found = listing(f"{key} {cameras[key]} becomes {results[key]}" for key in cameras)
            raise PolicyError(
                f"All cameras must reach the model at one size, but {found}. Give them one aspect "
                "ratio, as in training, or turn letterbox on if the training did."
            )
        return next(iter(results.values()))

    def __call__(self, frame: np.ndarray, resampler: Resampler = resample) -> np.ndarray:
        for step in self.steps(Size(frame.shape[1], frame.shape[0])):
            frame = apply_step(step, frame, resampler)
        return frame

    def shrink(self, frame: np.ndarray) -> np.ndarray:
        """Do the first resize alone. The model sees the result exactly as it sees the frame."""
        for step in self._first_steps(Size(frame.shape[1], frame.shape[0])):
            frame = apply_step(step, frame)
        return frame

    def shrunk_size(self, size: Size) -> Size:
        if size not in self._shrunk_sizes:  # Every request to a server asks for it.
            steps = self._first_steps(size)
            self._shrunk_sizes[size] = steps[-1].size if steps else size
        return self._shrunk_sizes[size]

    @cached_property
    def _shrunk_sizes(self) -> dict[Size, Size]:
        return {}

    def _first_steps(self, size: Size) -> list[Step]:
        steps = self.steps(size)[: 1 + self.letterbox]
        width, height = steps[-1].size
        return [] if self.letterbox and width != height else steps  # It would be padded again.

    def _keep_aspect(self, size: Size) -> list[Step]:
        options = self.options
        target, crop = options.image_target_size or (1, 1), options.image_crop_size or (1, 1)
        edge = options.shortest_image_edge or target[0]
        fraction = options.crop_fraction or crop[0] / target[0]

        def to_edge(size: Size) -> Resize:
            return Resize("area", Size(*(round(side * (edge / min(size))) for side in size)))

        first = to_edge(size)
        kept = Size(*(max(1, int(side * fraction)) for side in first.size))
        left, top = ((whole - part) // 2 for whole, part in zip(first.size, kept, strict=True))
        return [first, Window(left, top, kept), to_edge(kept)]

    def _squeeze(self) -> list[Step]:
        options = self.options
        assert options.image_target_size and options.image_crop_size
        target, kept = Size(*options.image_target_size[::-1]), Size(*options.image_crop_size[::-1])
        left, top = (round((whole - part) / 2) for whole, part in zip(target, kept, strict=True))
        return [Resize("bilinear", target), Window(left, top, kept), Resize("bilinear", target)]

    def _squeeze_as_lerobot(self) -> list[Step]:
        options = self.options
        assert options.image_target_size and options.shortest_image_edge and options.crop_fraction
        edge = options.shortest_image_edge
        kept = max(1, round(edge * options.crop_fraction))
        return [
            Resize("bicubic", Size(edge, edge)),
            Window((edge - kept) // 2, (edge - kept) // 2, Size(kept, kept)),
            Resize("bicubic", Size(*options.image_target_size[::-1])),
        ]

    def _whole_tokens(self, size: Size) -> Size:
        token = self.token_side
        tokens = [round(side / token) for side in size]
        area = math.prod(tokens) * token**2
        if area > self.max_pixels:
            shrink = math.sqrt(math.prod(size) / self.max_pixels)
            tokens = [max(1, math.floor(side / shrink / token)) for side in size]
        elif area < self.min_pixels:
            grow = math.sqrt(self.min_pixels / math.prod(size))
            tokens = [math.ceil(side * grow / token) for side in size]
        return Size(*(count * token for count in tokens))


def apply_step(step: Step, image: np.ndarray, resampler: Resampler = resample) -> np.ndarray:
    width, height = step.size
    if image.shape[:2] == (height, width):
        return image
    if isinstance(step, Window):
        if min(step.left, step.top) >= 0 and width <= image.shape[1] and height <= image.shape[0]:
            return image[step.top : step.top + height, step.left : step.left + width]
        canvas = np.zeros((height, width, 3), np.uint8)
        canvas[-step.top :, -step.left :][: image.shape[0], : image.shape[1]] = image
        return canvas
    if step.method == "area":
        return cv2.resize(image, step.size, interpolation=cv2.INTER_AREA)
    return resampler(image, step.size, step.method)
