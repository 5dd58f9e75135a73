"""Runs the observations of unrelated callers together, in batch sizes that are prepared ahead."""

import asyncio
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from groot_trt_ros.errors import PolicyError, listing
from groot_trt_ros.options import CallShape, Size
from groot_trt_ros.processing.observation import frame_size, read_view
from groot_trt_ros.processing.rtc import StartingPoint
from groot_trt_ros.processing.scaling import encode_state
from groot_trt_ros.remote.frames import shrink_frames
from groot_trt_ros.runtime.pipeline import Pipeline
from groot_trt_ros.runtime.runner import Call, Collect, Runner, Unpadded

# A batch is filled up to the next of these, so their gaps are time that is wasted.
_SIZES = (1, 2, 4, 6, 8, 12, 16, 24, 32, 48)
# This many batches may be started, so that the GPU works on one while the host prepares the next.
LANES = 2
_POLL = 0.001  # seconds


class Job(NamedTuple):
    """One caller's part of a batch, checked and encoded."""

    call: Call
    state: dict[str, np.ndarray]
    start: StartingPoint


class Batches:
    """Any thread may check and prepare. Batches run on one event loop."""

    def __init__(self, pipeline: Pipeline, most: int) -> None:
        self._pipeline, self._lock = pipeline, threading.Lock()
        self._sizes = [size for size in _SIZES if size < most] + [most]
        self.lanes = LANES
        if pipeline.runtime != "pytorch":  # Engines have one batch size, and one context.
            self._sizes, self.lanes = [pipeline.shape.batch if pipeline.shape else 1], 1
        self.most, modules = self._sizes[-1], pipeline.parts.modules.values()
        if self.most > 1 and any(isinstance(module, Unpadded) for module in modules):
            raise PolicyError(
                "NVIDIA's engines cannot mix instructions in one batch. Use the mode pytorch, or "
                "a bundle that build_engines has made from the checkpoint."
            )
        self.shape: CallShape | None = None  # of the largest batch, once all are prepared
        self._idle_lanes = asyncio.LifoQueue[list[Runner]]()  # Each has a runner for every size.
        self._last_started: Runner | None = None
        # The instructions change with every batch, so their table is worth its room on the GPU.
        parts = pipeline.parts
        pipeline.parts = replace(parts, embeddings=parts.embeddings.to(parts.device))

    def prepare(self, cameras: Mapping[str, Size]) -> None:
        """Prepare every batch size. Only the first call does: later ones would stall robots."""
        pipeline = self._pipeline
        sizes = {key: pipeline.parts.images.shrunk_size(size) for key, size in cameras.items()}
        pipeline.check_shape(CallShape(self.most, sizes, 0))  # The room may exceed an engine's.
        shape = CallShape(1, sizes, pipeline.instruction_tokens)
        with self._lock:
            if self.shape:
                return
            shapes = [replace(shape, batch=size) for size in self._sizes]
            for lane in [list(map(pipeline.new_runner, shapes)) for _ in range(self.lanes)]:
                self._idle_lanes.put_nowait(lane)
            self.shape = shapes[-1]

    def check(self, shape: CallShape) -> None:
        """Refuse a shape, with shrunk frames, that no prepared batch can hold."""
        if not self.shape:
            self.prepare(shape.cameras)
        ready = self.shape
        assert ready
        if shape.cameras != ready.cameras:
            given, wanted = (listing(s.cameras.values()) for s in (shape, ready))
            raise PolicyError(
                f"The frames shrink to {given}, but this fleet is prepared for {wanted}. Give the "
                "cameras the aspect ratio of its --image-size."
            )
        if shape.instruction_tokens > ready.instruction_tokens:
            raise PolicyError(
                f"The instruction needs {shape.instruction_tokens} tokens, but this fleet is "
                f"prepared for {ready.instruction_tokens}. Shorten it, or raise the fleet's "
                "--max-instruction-tokens."
            )
        if shape.batch > ready.batch:
            raise PolicyError(
                f"This fleet's batches hold {ready.batch} samples, not {shape.batch}."
            )
        self._pipeline.check_shape(replace(shape, batch=ready.batch))

    def reads_quickly(self, observation: Any) -> bool:
        """Whether `read` will neither prepare the batches nor shrink frames."""
        if not self.shape:
            return False
        try:
            video = observation["video"]
            return all(frame_size(video[key]) == size for key, size in self.shape.cameras.items())
        except (TypeError, LookupError, AttributeError):  # `read` says what is wrong.
            return False

    def read(self, observation: Mapping[str, object], options: object, noise: object) -> Job:
        """Check a request, before it can get into a batch with others."""
        parts = self._pipeline.parts
        video, texts = read_view(parts.spec.embodiment, observation)
        state, start = self._pipeline.read_rest(observation, options, noise, len(texts))
        instructions = tuple(map(parts.prompt.tokenize, texts))
        sizes = {key: parts.images.shrunk_size(frame_size(video[key])) for key in video}
        self.check(CallShape(len(texts), sizes, max(map(len, instructions))))
        video = {key: shrink_frames(frames, parts.images) for key, frames in video.items()}
        gate = np.broadcast_to(start.gate, (len(texts), *start.gate.shape))
        call = Call(video, instructions, encode_state(parts.spec, state), start.values, gate)
        return Job(call, state, start)

    async def run(self, jobs: Sequence[Job]) -> list[np.ndarray]:
        """Return each job's normalised chunk."""
        # Were it cancelled halfway, the next batch would get buffers that are still in use.
        return await asyncio.shield(self._run_in_a_lane([job.call for job in jobs]))

    async def _run_in_a_lane(self, calls: Sequence[Call]) -> list[np.ndarray]:
        pipeline = self._pipeline
        ends = np.cumsum([len(call.instructions) for call in calls])
        lane = await self._idle_lanes.get()
        try:
            runner = next(runner for runner in lane if runner.shape.batch >= ends[-1])
            # Side by side, both would end together, and the GPU would wait for all their replies.
            runner.follow(self._last_started or runner)
            self._last_started = runner
            start = partial(_start_together, calls, runner)
            # Graphs start at once. A thread would have to fight for Python's lock at every step.
            has_graphs = pipeline.captures and pipeline.parts.device.type == "cuda"
            collect = start() if has_graphs else await asyncio.to_thread(start)
            while runner.is_busy():
                await asyncio.sleep(_POLL)
            return np.split(collect(), ends)[:-1]
        finally:
            self._idle_lanes.put_nowait(lane)


def _start_together(calls: Sequence[Call], runner: Runner) -> Collect:
    def filled(name: str) -> list[Any]:
        samples = [sample for call in calls for sample in getattr(call, name)]
        return samples + samples[:1] * (runner.shape.batch - len(samples))

    video = {key: [one for call in calls for one in call.video[key]] for key in calls[0].video}
    with runner.started(video, tuple(filled("instructions"))) as finish:
        return finish(*(np.array(filled(name)) for name in ("state", "start", "gate")))
