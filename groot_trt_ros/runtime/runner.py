"""Runs calls of one shape from buffers that never move: on CUDA, as captured graphs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
import torch.nn.functional as F

from groot_trt_ros.model.layers import MASKED, StageModule
from groot_trt_ros.model.layout import Layout
from groot_trt_ros.model.network import Modules, Network
from groot_trt_ros.model.vit import Vit
from groot_trt_ros.options import DEFAULT_INSTRUCTION_TOKENS, CallShape
from groot_trt_ros.processing.observation import frame_sizes
from groot_trt_ros.processing.prompt import Tokens
from groot_trt_ros.runtime.cuda_graph import Replayable, UploadBuffer, borrow_stream
from groot_trt_ros.runtime.devices import dtype_of
from groot_trt_ros.runtime.parts import Parts
from groot_trt_ros.runtime.vision import RememberingVision, Samples, Video, Vision

# Instructions of about these lengths get graphs of their own, so that spare room costs no time.
_SHORTER_INSTRUCTIONS = (16, DEFAULT_INSTRUCTION_TOKENS)


@dataclass(frozen=True)
class View:
    """The frames and instructions of a call, which are all that its first half needs."""

    video: Video
    instructions: tuple[Tokens, ...]

    @cached_property
    def shape(self) -> CallShape:
        cameras = frame_sizes(self.video)
        return CallShape(len(self.instructions), cameras, max(map(len, self.instructions)))


@dataclass(frozen=True)
class Call(View):
    state: np.ndarray  # these three are as in `Network.denoise`
    start: np.ndarray
    gate: np.ndarray


# It waits for the end of a call, and returns the normalised, padded chunk.
Collect = Callable[[], np.ndarray]
# It starts the second half of a call, from its state, start and gate.
Finish = Callable[[np.ndarray, np.ndarray, np.ndarray], Collect]


class Unpadded(ABC):
    """An engine whose shapes follow the prompt's length, so that its calls cannot be captured."""

    @abstractmethod
    def set_prompt(self, layout: Layout, lengths: Sequence[int]) -> None:
        """Called before every call, with the rows of each sample that are not padding."""


class _Bucket:
    """The network after the vision model, for prompts that are padded to one length."""

    def __init__(self, parts: Parts, layout: Layout, network: Network) -> None:
        modules = [module for module in parts.modules.values() if isinstance(module, StageModule)]
        for module in modules:
            module.set_layout(layout)
        # Graphs point at these tables, which the next layout replaces in the modules.
        self._tables = [table for module in modules for table in module.parameters()]

        head, device, rows = parts.spec.head, parts.device, (layout.batch, layout.length)
        sizes, on_gpu = head.denoising_shapes(layout.batch), device.type == "cuda"
        numbers = UploadBuffer({name: (s, torch.float32) for name, s in sizes.items()}, device)
        chunk = torch.zeros(sizes["start"], dtype=torch.float32, pin_memory=on_gpu)
        key_bias = torch.zeros(rows, dtype=dtype_of(parts.precision), device=device)
        token_embeds = key_bias.new_zeros(*rows, head.backbone_embedding_dim)
        self._text_rows, self._places = layout.text_rows().numpy(), layout.text_rows().to(device)
        if on_gpu:
            torch.cuda.synchronize(device)  # All this may have been made on another stream.

        def denoise(*memories: torch.Tensor) -> None:
            numbers.upload()
            chunk.copy_(network.denoise(memories, **numbers.device), non_blocking=True)

        self.encode = Replayable(lambda seen: network.encode(seen, token_embeds, key_bias))
        self.denoise = Replayable(denoise)
        self.numbers, self.chunk = numbers.host, chunk.numpy()
        self.layout, self.lengths = layout, [0] * layout.batch
        self._parts, self._token_embeds, self._key_bias = parts, token_embeds, key_bias
        self._instructions: tuple[Tokens, ...] | None = None

    def capture(self, seen: torch.Tensor) -> None:
        self.denoise.capture(*self.encode.capture(seen))

    def holds(self, instructions: tuple[Tokens, ...]) -> bool:
        text = max(map(len, instructions)) + len(self._parts.prompt.closing)
        return replace(self.layout, text=text).length <= self.layout.length

    def set_prompt(self, instructions: tuple[Tokens, ...]) -> None:
        if instructions == self._instructions:
            return
        parts, layout = self._parts, self.layout
        self._instructions = None  # An interrupted change must not pass for the old prompt.
        # All samples at once: in a fleet's batches the instructions change with every call.
        ids = np.zeros((layout.batch, layout.length), np.int64)
        for sample, instruction in enumerate(instructions):
            prompt = parts.prompt.ids(instruction, layout.images, layout.image_tokens)
            ids[sample, : len(prompt)], self.lengths[sample] = prompt, len(prompt)
        is_padding = np.arange(layout.length) >= np.array(self.lengths)[:, None]
        # No copy blocks, as that would wait for the vision model.
        self._key_bias.copy_(MASKED * torch.from_numpy(is_padding), non_blocking=True)
        table, rows = parts.embeddings, self._text_rows
        text_ids, is_blank = (
            torch.from_numpy(each[:, rows]).to(table.device, non_blocking=True)
            for each in (ids, is_padding)
        )
        text = F.embedding(text_ids, table).masked_fill_(is_blank[..., None], 0)
        self._token_embeds.index_copy_(
            1, self._places, text.to(self._token_embeds, non_blocking=True)
        )
        self._instructions = instructions


class Runner:
    def __init__(self, parts: Parts, shape: CallShape, modules: Modules | None = None) -> None:
        """`modules` may wrap those of `parts`, to watch them."""
        self.shape, modules = shape, modules or parts.modules
        self._parts, device = parts, parts.device
        every: list[object] = list(parts.modules.values())
        self._unpadded = [module for module in every if isinstance(module, Unpadded)]
        self._network = network = Network(parts.spec, modules, device)
        self._vision: Vision | RememberingVision
        times = parts.spec.embodiment.frames_per_camera
        if times > 1 and shape.batch == 1 and isinstance(modules["vit"], Vit):
            self._vision = RememberingVision(parts, shape, network.see)
        else:
            self._vision = Vision(parts, shape, network.see, times)
        self._buckets = [_Bucket(parts, parts.layout(shape), network)]  # longest first
        self._seen: torch.Tensor | None = None  # the vision graph's result, for further buckets
        self._stream = borrow_stream(self, device) if device.type == "cuda" else None

    def capture(self, many_lengths: bool = False) -> None:
        """Record a call as CUDA graphs. On a CPU it does nothing.

        Engines have one length of prompt, so `many_lengths` is only for PyTorch's modules.
        """
        if not self._stream:
            return
        with self._stream:
            seen = self._vision.capture()
            self._buckets[0].capture(seen)
        self._wait()  # The graphs read the host's buffers.
        if many_lengths:
            self._seen = seen
            for tokens in _SHORTER_INSTRUCTIONS:
                self._add_bucket(min(tokens, self.shape.instruction_tokens))

    def grow(self, shape: CallShape) -> bool:
        """Make room for this shape, if that takes no more than graphs for a longer prompt."""
        if self._seen is None or not shape.holds(self.shape):
            return False
        self._add_bucket(shape.instruction_tokens)
        self.shape = shape
        return True

    def _add_bucket(self, tokens: int) -> None:
        assert self._stream and self._seen is not None
        layout = self._parts.layout(replace(self.shape, instruction_tokens=tokens))
        if all(bucket.layout.length != layout.length for bucket in self._buckets):
            with self._stream:
                bucket = _Bucket(self._parts, layout, self._network)
                bucket.capture(self._seen)
            self._wait()
            self._buckets = sorted([*self._buckets, bucket], key=lambda b: -b.layout.length)

    def close(self) -> None:
        """Let go of the weights: the traceback of a refused call may keep this runner."""
        # A captured graph must go before the engines that it launches.
        del self._vision, self._buckets, self._parts, self._network, self._unpadded

    def __call__(self, call: Call) -> np.ndarray:
        """Run a whole call, and return the normalised, padded chunk."""
        with self.started(call.video, call.instructions) as finish:
            return finish(call.state, call.start, call.gate)()

    @contextmanager
    def started(self, video: Samples, instructions: tuple[Tokens, ...]) -> Iterator[Finish]:
        """Start on the frames, and yield the second half of the call for the caller to prepare."""
        with self._stream or nullcontext():
            try:
                yield partial(self._finish, *self._start(video, instructions))
            except BaseException:
                self._wait()  # The buffers may be freed next.
                raise

    def _start(
        self, video: Samples, instructions: tuple[Tokens, ...]
    ) -> tuple[int, Sequence[torch.Tensor]]:
        """Return the bucket's index, so that a traceback keeps no weights, and its memories."""
        seen = self._vision(video)  # This comes first, so that a GPU works during the rest.
        index = sum(bucket.holds(instructions) for bucket in self._buckets[1:])
        bucket = self._buckets[index]
        bucket.set_prompt(instructions)
        for module in self._unpadded:  # Each time, as another runner may have used it since.
            module.set_prompt(bucket.layout, bucket.lengths)
        return index, bucket.encode(seen)

    def _finish(
        self,
        index: int,
        memories: Sequence[torch.Tensor],
        state: np.ndarray,
        start: np.ndarray,
        gate: np.ndarray,
    ) -> Collect:
        bucket = self._buckets[index]
        staged = bucket.numbers
        staged["state"][:], staged["start"][:], staged["gate"][:] = state, start, gate
        bucket.denoise(*memories)
        return partial(self._collect, bucket.chunk)

    def _collect(self, chunk: np.ndarray) -> np.ndarray:
        self._wait()
        return chunk.copy()

    def follow(self, other: "Runner") -> None:
        """Make the GPU end what the other has started before it begins this runner's next call."""
        if self._stream and other._stream:
            self._stream.wait_stream(other._stream)

    def is_busy(self) -> bool:
        """Whether collecting the call that was started last would have to wait."""
        return self._stream is not None and not self._stream.query()

    def _wait(self) -> None:
        if self._stream:
            self._stream.synchronize()
