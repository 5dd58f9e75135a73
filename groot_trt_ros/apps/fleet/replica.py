"""One replica of a fleet: it answers requests on Ray's event loop, and runs them in batches.

With a thread for each request, handing Python's lock around would take longer than the GPU.
"""

import asyncio
import gc
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from ray import serve
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from groot_trt_ros.apps.server.endpoints import Endpoints, refusal, too_large
from groot_trt_ros.chunk_maker import Result
from groot_trt_ros.errors import PolicyError
from groot_trt_ros.heap import keep_freed_memory
from groot_trt_ros.loading import load_pipeline
from groot_trt_ros.options import CallShape, PolicyOptions, Size
from groot_trt_ros.policy import Policy
from groot_trt_ros.processing.observation import frame_shapes
from groot_trt_ros.runtime.batches import LANES, Batches, Job
from groot_trt_ros.runtime.pipeline import Pipeline

_FEW_PIXELS = 1 << 20  # So many are always decoded, for an error that names their size.
_UPLOAD_SECONDS = 10  # A robot whose link is cut cannot hang up, and would keep its place.


@dataclass(frozen=True)
class ReplicaOptions:
    policy: PolicyOptions
    choose_sizes: Callable[[list[str]], dict[str, Size] | None]  # of the checkpoint's cameras
    max_batch: int
    token: bytes | None  # its digest, as Ray stores and logs these options
    most_bytes: int

    @property
    def most_requests(self) -> int:
        """As many as the started batches can hold. Any more would make all of them late."""
        return LANES * self.max_batch


class _BatchedEndpoints(Endpoints):
    """Calls wait for their turn in a batch."""

    def __init__(
        self,
        pipeline: Pipeline,
        batches: Batches,
        run: Callable[..., Awaitable[Any]],
        token: bytes | None,
    ) -> None:
        super().__init__(Policy(pipeline), token, may_kill=False)
        self._pipeline, self._batches, self._run = pipeline, batches, run

    async def _act(self, observation: Any, options: Any, noise: Any = None) -> Result:
        read = partial(self._batches.read, observation, options, noise)
        job = read() if self._batches.reads_quickly(observation) else await asyncio.to_thread(read)
        return self._pipeline.decode(await self._run(job), job.state, job.start)

    async def _make_ready(self, shape: CallShape) -> None:
        await asyncio.to_thread(self._batches.check, shape)

    def _most_pixels(self) -> int:
        if not (ready := self._batches.shape):
            return super()._most_pixels()
        shapes = frame_shapes(self._pipeline.parts.spec.embodiment, ready).values()
        return max(_FEW_PIXELS, *(math.prod(shape[:-1]) for shape in shapes))


def _samples(jobs: list[Job]) -> int:
    return sum(len(job.call.instructions) for job in jobs)


class Replica:
    def __init__(self, options: ReplicaOptions) -> None:
        pipeline = load_pipeline(options.policy)
        self._batches = batches = Batches(pipeline, options.max_batch)
        sizes = options.choose_sizes(pipeline.parts.spec.embodiment.cameras)
        if sizes:
            batches.prepare(sizes)
        elif pipeline.shape:
            batches.prepare(pipeline.shape.cameras)

        @serve.batch(
            max_batch_size=batches.most,
            batch_wait_timeout_s=0,  # A batch takes what has arrived while the last ones ran.
            batch_size_fn=_samples,
            max_concurrent_batches=batches.lanes,
        )
        async def run_in_batch(jobs: list[Job]) -> list[np.ndarray]:
            return await self._run_together(jobs)

        self._endpoints = _BatchedEndpoints(pipeline, batches, run_in_batch, options.token)
        self._most_bytes = options.most_bytes
        self._failure: Exception | None = None
        keep_freed_memory()
        gc.freeze()  # A full collection of all that is loaded would stall every robot.

    async def __call__(self, request: Request) -> Response:
        try:
            message, size = await asyncio.wait_for(self._receive(request), _UPLOAD_SECONDS)
        except ClientDisconnect:  # A robot's deadline has passed.
            return Response()
        except asyncio.TimeoutError:
            fix = "Use a faster link, or JPEG"
            return Response(refusal(f"The request took over {_UPLOAD_SECONDS} s to arrive. {fix}."))
        if size > self._most_bytes:
            return Response(too_large(size, self._most_bytes))
        return Response(await self._endpoints.answering(message))

    async def _receive(self, request: Request) -> tuple[bytes, int]:
        """Return as much of the message as is allowed, and its whole size."""
        parts, size = [], 0
        async for part in request.stream():
            if (size := size + len(part)) <= self._most_bytes:
                parts.append(part)
        return b"".join(parts), size

    def check_health(self) -> None:
        """Ray replaces a replica for which this raises. A GPU does not recover from an error."""
        if self._failure:
            raise self._failure

    async def _run_together(self, jobs: list[Job]) -> list[np.ndarray]:
        try:
            return await self._batches.run(jobs)
        except Exception as error:
            self._failure = None if isinstance(error, PolicyError) else error
            raise
