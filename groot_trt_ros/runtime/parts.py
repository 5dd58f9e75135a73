"""The loaded parts of a policy, and loading those that run in PyTorch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import torch

from groot_trt_ros.checkpoint.spec import Spec
from groot_trt_ros.checkpoint.tensor_shapes import EMBEDDINGS
from groot_trt_ros.errors import PolicyError
from groot_trt_ros.model.layers import StageModule
from groot_trt_ros.model.layout import Layout
from groot_trt_ros.model.network import MODULES, Modules
from groot_trt_ros.model.quantised import in_precision
from groot_trt_ros.model.weights import Weights
from groot_trt_ros.options import CallShape
from groot_trt_ros.precisions import PRECISIONS
from groot_trt_ros.processing.images import ImageTransform
from groot_trt_ros.processing.prompt import Prompt
from groot_trt_ros.runtime.devices import dtype_of
from groot_trt_ros.runtime.fast_path import wants_kernels, why_no_triton

TensorReader = Callable[[str], torch.Tensor]  # a checkpoint's tensors, by name


@dataclass(frozen=True)
class Parts:
    spec: Spec
    images: ImageTransform
    prompt: Prompt
    embeddings: torch.Tensor  # It may stay on the host: only a new instruction reads it.
    modules: Modules  # by name; an engine may stand in for any of them
    device: torch.device
    precision: str

    def layout(self, shape: CallShape) -> Layout:
        size = self.images.model_size(shape.cameras)
        token_side = self.spec.backbone.vision_config.token_side
        return Layout(
            batch=shape.batch,
            images=len(shape.cameras) * self.spec.embodiment.frames_per_camera,
            token_rows=size.height // token_side,
            token_columns=size.width // token_side,
            opening=len(self.prompt.opening),
            text=shape.instruction_tokens + len(self.prompt.closing),
        )


def load_modules(
    spec: Spec, read: TensorReader, names: Iterable[str], device: torch.device, precision: str
) -> dict[str, StageModule]:
    """Load these modules, on Triton's kernels where they can run."""
    kinds = MODULES
    if wants_kernels(device, precision):
        if not (reason := why_no_triton(device)):
            from groot_trt_ros.kernels.stages import FUSED

            kinds = MODULES | FUSED
        elif PRECISIONS[precision].is_quantised:
            raise PolicyError(f"{precision} needs Triton, but {reason}. Use bf16.")
    weights = Weights(read, device, dtype_of(precision), convert=partial(in_precision, precision))
    return {name: kinds[name](spec, weights) for name in names}


def load_parts(
    spec: Spec,
    read: TensorReader,
    device: torch.device,
    precision: str,
    letterbox: bool | None = None,
    names: Iterable[str] = tuple(MODULES),
) -> Parts:
    """Load these modules, and all that the host needs around them."""
    return Parts(
        spec=spec,
        images=ImageTransform.of(spec, letterbox),
        prompt=Prompt(spec),
        # A copy: what is read may be a view of a file that a training run will overwrite.
        embeddings=read(EMBEDDINGS).to("cpu", copy=True),
        modules=load_modules(spec, read, names, device, precision),
        device=device,
        precision=precision,
    )
