"""Runs calls of one shape from buffers that never move: on CUDA, as captured graphs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch

from groot_trt_ros.model.layers import HIDDEN, Graph
from groot_trt_ros.model.layout import Layout
from groot_trt_ros.model.network import Graphs, Network
from groot_trt_ros.processing.prompt import Tokens
from groot_trt_ros.runtime.call import Call, CallShape, Finish, View
from groot_trt_ros.runtime.cuda_graph import borrow_stream, capture
from groot_trt_ros.runtime.devices import DTYPES
from groot_trt_ros.runtime.modules import fused_stages
from groot_trt_ros.runtime.parts import Parts
from groot_trt_ros.runtime.resizer import Resizer
from groot_trt_ros.runtime.staging import Staging


class Unpadded(ABC):
    """A graph whose shapes follow the prompt's length, so that a call with it is never captured."""

    @abstractmethod
    def set_prompt(self, layout: Layout, lengths: Sequence[int]) -> None:
        """Called before every call, with the rows of each sample that are not padding."""


class Runner:
    def __init__(self, parts: Parts, shape: CallShape, graphs: Graphs | None = None) -> None:
        """`graphs` may wrap those of `parts`, to watch them."""
        self.shape = shape
        self._parts = parts
        self._layout = layout = parts.layout(shape)
        head, device, dtype = parts.spec.head, parts.device, DTYPES[parts.precision]
        self._unpadded: list[Unpadded] = []
        for graph in parts.graphs.values():
            if isinstance(graph, Graph):
                graph.set_layout(layout)
            elif isinstance(graph, Unpadded):
                self._unpadded.append(graph)
        self._network = Network(parts.spec, graphs or parts.graphs, device)

        # Float32 is the reference, so it keeps the training's own resize routines.
        self._resize_on_host = device.type == "cpu" or parts.precision == "fp32"
        fused = not self._resize_on_host and bool(fused_stages(device))
        self._resizers = {}
        arrays: dict[str, tuple[tuple[int, ...], torch.dtype]] = {}
        for key, size in shape.cameras.items():
            steps = parts.images.steps(size)
            if self._resize_on_host:
                steps, size = [], steps[-1].size
            self._resizers[key] = Resizer(steps, size, device, fused)
            frames = (shape.batch, parts.spec.embodiment.frames_per_camera, *size[::-1], 3)
            arrays[key] = (frames, torch.uint8)
        self._frames = Staging(arrays, device)
        chunk = (shape.batch, head.action_horizon, head.max_action_dim)
        state = (shape.batch, 1, head.state_history_length * head.max_state_dim)
        sizes = {"state": state, "start": chunk, "gate": (head.action_horizon, 1)}
        self._numbers = Staging({name: (s, torch.float32) for name, s in sizes.items()}, device)

        rows = (shape.batch, layout.length)
        self._instructions: tuple[Tokens, ...] | None = None
        self._lengths = [0] * shape.batch
        self._key_bias = torch.zeros(rows, dtype=dtype, device=device)
        self._token_embeds = self._key_bias.new_zeros(*rows, head.backbone_embedding_dim)
        self._chunk = torch.zeros(chunk, dtype=torch.float32, pin_memory=device.type == "cuda")
        self._result = self._chunk.numpy()
        self._memories: Sequence[torch.Tensor] = ()
        self._replays: dict[str, Callable[[], None]] = {}
        self._stream = borrow_stream(self, device) if device.type == "cuda" else None
        if self._stream:
            torch.cuda.synchronize(device)  # Weights and tables were made on another stream.

    def capture(self) -> None:
        if self._stream:
            with self._stream:
                see = capture(self._see)
                see()  # Capturing computes nothing, and the second half warms up on its results.
                self._replays = {"see": see, "act": capture(self._act)}

    def close(self) -> None:
        """Let go of the weights: the traceback of a refused call may keep this runner."""
        self._replays.clear()  # A captured graph must go before the engines that it launches.
        del self._parts, self._network, self._unpadded

    def __call__(self, call: Call) -> np.ndarray:
        """The normalised, padded chunk."""
        with self.started(call) as finish:
            return finish(call.state, call.start, call.gate)

    @contextmanager
    def started(self, view: View) -> Iterator[Finish]:
        """While a GPU works on the frames, the caller can prepare the rest of the call."""
        for key, frames in view.video.items():
            staged = self._frames.host[key]
            if self._resize_on_host:
                for index in np.ndindex(frames.shape[:2]):
                    staged[index] = self._parts.images(frames[index])
            else:
                staged[:] = frames
        with self._stream or nullcontext():
            if view.instructions != self._instructions:
                self._set_prompt(view.instructions)
            for graph in self._unpadded:  # Each time, as another runner may have used it since.
                graph.set_prompt(self._layout, self._lengths)
            try:
                self._replays.get("see", self._see)()
                yield self._finish
            except BaseException:
                self._wait()  # The buffers may be freed next.
                raise

    def _finish(self, state: np.ndarray, start: np.ndarray, gate: np.ndarray) -> np.ndarray:
        staged = self._numbers.host
        staged["state"][:], staged["start"][:], staged["gate"][:] = state, start, gate
        self._replays.get("act", self._act)()
        self._wait()
        return self._result.copy()

    def _wait(self) -> None:
        if self._stream:
            self._stream.synchronize()

    def _set_prompt(self, instructions: tuple[Tokens, ...]) -> None:
        parts, layout = self._parts, self._layout
        self._instructions = None  # An interrupted change must not pass for the old prompt.
        self._token_embeds.zero_()
        self._key_bias.fill_(HIDDEN)
        for sample, instruction in enumerate(instructions):
            ids = torch.tensor(parts.prompt.ids(instruction, layout.images, layout.image_tokens))
            rows = (ids != parts.spec.backbone.image_token_id).nonzero()[:, 0]
            self._token_embeds[sample, rows] = parts.embeddings[ids[rows]].to(self._token_embeds)
            self._key_bias[sample, : len(ids)] = 0
            self._lengths[sample] = len(ids)
        self._instructions = instructions

    def _see(self) -> None:
        self._frames.upload()
        cameras = [resize(self._frames.device[key]) for key, resize in self._resizers.items()]
        images = torch.stack(cameras, dim=2).flatten(0, 2)  # by sample, time, then camera
        self._memories = self._network.see(images, self._token_embeds, self._key_bias)

    def _act(self) -> None:
        self._numbers.upload()
        chunk = self._network.act(self._memories, **self._numbers.device)
        self._chunk.copy_(chunk, non_blocking=True)
